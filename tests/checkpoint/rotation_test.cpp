// What a manager must not remove, and managers that work at once.
#include <atomic>
#include <cmath>
#include <thread>

#include "io/files.hpp"
#include "optx/checkpoint.hpp"

namespace optx::test {
namespace {

namespace fs = std::filesystem;
using Steps = std::vector<std::int64_t>;

Tree weights(double value, DType dtype = DType::f32) {
  return {{"w", Tensor(Tensor(Shape{2}, std::vector<double>{1, value}), dtype)}};
}

void save_steps(const CheckpointManager& manager, const Steps& steps, std::optional<double> value = {}) {
  for (const std::int64_t step : steps)
    manager.save(step, weights(value.value_or(static_cast<double>(step))), EmptyState{});
}

ResumedCheckpoint restore_from(const CheckpointManager& manager) {
  Tree params = weights(0);
  EmptyState state;
  return manager.restore(params, state).value();
}

/// MinGW's fs::copy takes any two folders for the same one.
void copy_files(const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const fs::directory_entry& file : fs::directory_iterator(from))
    fs::copy_file(file.path(), to / file.path().filename());
}

/// Checkpoints as another process leaves them: this one has used them only in another folder.
void leave_run(const fs::path& folder, const Steps& steps, bool is_marked = true) {
  static int runs = 0;
  const Folder other;
  const CheckpointManager manager(other.path());
  for (const std::int64_t step : steps) {
    const Tree params = weights(1000 + ++runs);
    is_marked ? manager.save(step, params, EmptyState{})
              : save_checkpoint(manager.path(step), params, EmptyState{});
  }
  copy_files(other.path(), folder);
}

TEST_CASE("a run that was not restored keeps its checkpoints") {
  const Folder folder;
  leave_run(folder.path(), {100, 200}, GENERATE(true, false));
  const CheckpointManager manager(folder.path(), {.max_to_keep = 1});
  const std::string before = read_text(manager.path(200));
  for (const std::int64_t step : {0, 100, 150, 200})
    CHECK_REFUSED(save_steps(manager, {step}), "another run", "restore");
  CHECK((files_in(folder.path()) == 2 && read_text(manager.path(200)) == before));

  save_steps(manager, {300, 400, 500});
  CHECK(manager.steps() == Steps{100, 200, 500});
  CHECK(restore_from(manager).step == 500);
  save_steps(manager, {600});
  CHECK(manager.steps() == Steps{100, 200, 600});
}

TEST_CASE("a restored run goes on in its folder, also one without marks") {
  const Folder folder;
  leave_run(folder.path(), {100, 200}, GENERATE(true, false));
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  Tree params = weights(0);
  EmptyState state;
  SECTION("through a manager") { restore_from(CheckpointManager(folder.path() / ".")); }
  SECTION("through restore_checkpoint") { restore_checkpoint(manager.path(100), params, state); }
  save_steps(manager, {150, 200, 300});
  CHECK(manager.steps() == Steps{200, 300});
}

TEST_CASE("a run may make a manager for each save, but goes back only through a restore") {
  const Folder folder;
  for (const std::int64_t step : {1, 2, 3, 4, 4}) save_steps(CheckpointManager(folder.path()), {step});
  const CheckpointManager manager(folder.path());
  CHECK(manager.steps() == Steps{2, 3, 4});
  CHECK_REFUSED(save_steps(manager, {1}), "another run");
  CHECK_REFUSED(save_steps(manager, {4}, 7), "another run");
}

TEST_CASE("a run with two folders goes on in both after a restore from one") {
  const Folder old, now;
  const CheckpointManager old_last(old.path() / "last", {.max_to_keep = 1});
  const CheckpointManager old_best(old.path() / "best", {.max_to_keep = 1});
  save_steps(old_last, {10}, 0.25);
  save_steps(old_best, {15});
  save_steps(old_last, {20});
  save_steps(old_best, {25});
  for (const char* name : {"last", "best"}) copy_files(old.path() / name, now.path() / name);
  restore_from(CheckpointManager(now.path() / "last"));
  const CheckpointManager best(now.path() / "best", {.max_to_keep = 1});
  save_steps(best, {22, 30});
  CHECK(best.steps() == Steps{30});
}

TEST_CASE("a model may change during a run, but another model is another run") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 1});
  save_steps(manager, {1});
  manager.save(2, Tree{{"new", 1.0}, {"w", counting({7, 3})}}, EmptyState{});
  CHECK(manager.steps() == Steps{2});
  CHECK_REFUSED(manager.save(2, Tree{{"other", 1.0}}, EmptyState{}), "another run", "step-2");
  manager.save(3, Tree{{"other", 1.0}}, EmptyState{});
  CHECK(manager.steps() == Steps{2, 3});
}

TEST_CASE("a file that is no checkpoint stays, and is passed over") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  const int kind = GENERATE(0, 1, 2, 3);
  for (const std::int64_t step : {1, 25, 99}) {
    if (kind < 2) save_tree(manager.path(step), weights(5), {.checksums = kind == 1});
    if (kind == 2) folder.write(manager.path(step).filename().string(), "my notes");
    if (kind == 3) fs::create_directory(manager.path(step));
  }
  save_steps(manager, {10, 20, 30, 40});
  CHECK_REFUSED(save_steps(manager, {99}), "step-99", "another kind");
  CHECK(manager.steps() == Steps{1, 25, 30, 40, 99});
  CHECK(restore_from(manager).step == 40);
}

TEST_CASE("a destroyed checkpoint in the way of a restored run is set aside") {
  const Folder folder;
  const CheckpointManager manager(folder.path());
  save_steps(manager, {1, 2});
  folder.write("step-2.safetensors", "no header is left");
  CHECK(restore_from(manager).step == 1);
  save_steps(manager, {2});
  CHECK(restore_from(manager).step == 2);
  CHECK(read_text(folder.path() / "step-2.safetensors.damaged") == "no header is left");
}

TEST_CASE("the last finite checkpoint stays, and is resumed") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  const DType dtype = GENERATE(DType::f16, DType::bf16, DType::f32, DType::f64);
  const double bad = GENERATE(NAN, -NAN, INFINITY);
  const auto save = [&](std::int64_t step, double value) {
    manager.save(step, weights(value, dtype), EmptyState{});
  };
  for (const int step : {1, 2}) save(step, 65504);
  CHECK_REFUSED(save(2, bad), "finite", "step-2");
  for (const int step : {3, 4, 5}) save(step, bad);
  CHECK(manager.steps() == Steps{2, 4, 5});
  CHECK(manager.latest_step() == 2);

  Tree params = weights(0, dtype);
  EmptyState state;
  const ResumedCheckpoint resumed = manager.restore(params, state).value();
  CHECK((resumed.step == 2 && params == weights(65504, dtype) && resumed.damaged.size() == 2));
  check_mentions(resumed.damaged.at(0), {"step-5", "finite"});
  for (const int step : {6, 7}) save(step, 1);
  CHECK(manager.steps() == Steps{6, 7});
}

TEST_CASE("a damaged checkpoint does not count as the last finite one") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  save_steps(manager, {1, 2});
  flip_last_bit(manager.path(2));
  save_steps(manager, {3, 4}, NAN);
  CHECK(manager.steps() == Steps{1, 3, 4});
}

TEST_CASE("parameters that hold -inf are resumed, and NaN does not push them out") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 1});
  save_steps(manager, {1, 2, 2, 3}, -INFINITY);
  CHECK(manager.steps() == Steps{3});
  save_steps(manager, {4});
  save_steps(manager, {5, 6}, -INFINITY);
  CHECK(restore_from(manager).step == 6);
  save_steps(manager, {7, 8}, NAN);
  CHECK(manager.steps() == Steps{4, 6, 8});
  CHECK(restore_from(manager).step == 6);
}

TEST_CASE("a run that never was finite rotates and resumes as any other") {
  const Folder folder;
  leave_run(folder.path(), {1});
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  save_steps(manager, {2, 3, 4}, GENERATE(NAN, INFINITY));
  CHECK(manager.steps() == Steps{1, 3, 4});
  const ResumedCheckpoint resumed = restore_from(manager);
  CHECK((resumed.step == 4 && resumed.damaged.empty()));
}

TEST_CASE("savers take turns, and a restore beside them always finds a checkpoint") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 1});
  save_steps(manager, {0});
  std::atomic<int> running = 2;
  std::atomic<int> failures = 0;
  const auto save_often = [&] {
    for (std::int64_t step = 1; step <= 100; ++step) {
      try {
        save_steps(manager, {step});
      } catch ([[maybe_unused]] const Error& error) {
#ifdef _WIN32
        // Wine cannot replace the other saver's file while it is being read.
        if (std::string_view(error.what()).find("cannot rename a file over it") != std::string_view::npos)
          continue;
#endif
        ++failures;
      }
    }
    --running;
  };
  std::thread first(save_often), second(save_often);
  while (running > 0) {
    try {
      Tree params = weights(-1);
      EmptyState state;
      const std::optional<ResumedCheckpoint> resumed = manager.restore(params, state);
      if (!resumed || params != weights(static_cast<double>(resumed->step))) ++failures;
    } catch (const Error&) {
      ++failures;
    }
  }
  first.join();
  second.join();
  CHECK(failures == 0);
  CHECK((manager.steps() == Steps{100} && files_in(folder.path()) == 1));
}

}  // namespace
}  // namespace optx::test
