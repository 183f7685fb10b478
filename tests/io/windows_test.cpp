// What other files test with fork and links, as far as Windows has the like.
#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include "io/files.hpp"
#include "optx/checkpoint.hpp"
#include "optx/tree_file.hpp"

namespace optx::test {
namespace {

constexpr const wchar_t* kFolderVariable = L"OPTX_SAVER_FOLDER";

Tree params_at(std::int64_t step) { return Tensor::full(DType::f32, {600'000}, static_cast<double>(step)); }

TEST_CASE("the child of the next test", "[.saver]") {
  const std::filesystem::path folder = _wgetenv(kFolderVariable);
  const CheckpointManager manager(folder / "managed", {.max_to_keep = 2});
  Tree params = params_at(-1);
  EmptyState state;
  for (std::int64_t step = manager.restore(params, state).value().step + 1;; ++step) {
    save_checkpoint(folder / "run", params_at(step), EmptyState{});
    manager.save(step, params_at(step), EmptyState{});
  }
}

TEST_CASE("20 kills while saving always leave a checkpoint that restores") {
  const Folder folder;
  const CheckpointManager manager(folder.path() / "managed");
  manager.save(0, params_at(0), EmptyState{});
  SetEnvironmentVariableW(kFolderVariable, folder.path().c_str());
  wchar_t program[MAX_PATH];
  GetModuleFileNameW(nullptr, program, MAX_PATH);
  for (std::int64_t round = 0, step = 0; round < 20; ++round) {
    wchar_t arguments[] = L"io_test [saver]";
    STARTUPINFOW settings{};
    PROCESS_INFORMATION child{};
    REQUIRE(
        CreateProcessW(program, arguments, nullptr, nullptr, FALSE, 0, nullptr, nullptr, &settings, &child));
    while (manager.steps().back() == step) REQUIRE(WaitForSingleObject(child.hProcess, 1) == WAIT_TIMEOUT);
    REQUIRE(WaitForSingleObject(child.hProcess, static_cast<DWORD>(3 * round)) == WAIT_TIMEOUT);
    TerminateProcess(child.hProcess, 1);
    WaitForSingleObject(child.hProcess, INFINITE);
    CloseHandle(child.hThread);
    CloseHandle(child.hProcess);

    Tree params = params_at(-1);
    EmptyState state;
    const ResumedCheckpoint resumed = manager.restore(params, state).value();
    REQUIRE((params == params_at(resumed.step) && resumed.step > step && resumed.damaged.empty()));
    step = resumed.step;
    restore_checkpoint(folder.path() / "run", params, state);
    REQUIRE((params == params_at(step) || params == params_at(step + 1)));
  }
}

TEST_CASE("an index cannot leave its folder by a root or a drive") {
  const Folder folder;
  for (const std::string shard : {"\\\\x", "C:x", "..\\\\x"})
    CHECK_REFUSED(load_tree(folder.write("a.json", R"({"weight_map": {"w": ")" + shard + "\"}}")),
                  "within the index's folder");
}

}  // namespace
}  // namespace optx::test

#endif
