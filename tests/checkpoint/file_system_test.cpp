// Saving and reading where the file system has links, lacks operations or fails.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

#include "io/files.hpp"
#include "io/safetensors/archive.hpp"
#include "optx/optx.hpp"

namespace {

/// While one lives, each system call whose error is not 0 fails with that errno.
class Mount {
 public:
  struct Faults {
    int rename = 0;
    int folder_sync = 0;
    int file_sync = 0;
    /// For a write that does not start at the end of its file.
    int out_of_order = 0;
    /// For one write to the file `broken`, once half of its bytes are written.
    int write_once = 0;
    /// For each read of it, except a stream's first.
    int read = 0;
    std::filesystem::path broken{};
  };

  explicit Mount(Faults wanted);
  Mount(const Mount&) = delete;
  Mount& operator=(const Mount&) = delete;
  ~Mount();
};

Mount::Faults faults;

Mount::Mount(Faults wanted) { faults = std::move(wanted); }
Mount::~Mount() { faults = {}; }

int fail_with(int error) {
  errno = error;
  return -1;
}

struct stat status_of(int file) {
  struct stat status {};
  fstat(file, &status);
  return status;
}

bool is_broken(int file) {
  struct stat broken {};
  return stat(faults.broken.c_str(), &broken) == 0 && broken.st_ino == status_of(file).st_ino;
}

}  // namespace

// These stand in front of the C library's, whose parameters have reserved names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* from, const char* to) noexcept {
  return faults.rename != 0 ? fail_with(faults.rename) : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

extern "C" int fsync(int file) {
  const int error = S_ISDIR(status_of(file).st_mode) ? faults.folder_sync : faults.file_sync;
  return error != 0 ? fail_with(error) : static_cast<int>(syscall(SYS_fsync, file));
}

extern "C" ssize_t pread(int file, void* out, size_t bytes, off_t offset) {
  if (faults.read != 0 && is_broken(file)) return fail_with(faults.read);
  const iovec piece{out, bytes};
  return preadv(file, &piece, 1, offset);
}

extern "C" ssize_t read(int file, void* out, size_t bytes) {
  if (faults.read != 0 && is_broken(file) && lseek(file, 0, SEEK_CUR) > 0) return fail_with(faults.read);
  const iovec piece{out, bytes};
  return readv(file, &piece, 1);
}

extern "C" ssize_t pwrite(int file, const void* data, size_t bytes, off_t offset) {
  if (faults.out_of_order != 0 && offset != status_of(file).st_size) return fail_with(faults.out_of_order);
  const iovec piece{const_cast<void*>(data), bytes};
  return pwritev(file, &piece, 1, offset);
}

extern "C" ssize_t write(int file, const void* data, size_t bytes) {
  const bool fails = faults.write_once != 0 && is_broken(file);
  const iovec piece{const_cast<void*>(data), fails ? bytes / 2 : bytes};
  const ssize_t written = writev(file, &piece, 1);
  return fails ? fail_with(std::exchange(faults.write_once, 0)) : written;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace optx::test {
namespace {

namespace fs = std::filesystem;

Tree filled(double value) { return {{"w", counting({4}, value)}}; }

const std::string kOldText = "sgd: {learning_rate: 1}\n";
Config new_config() { return parse_config("adamw: {learning_rate: 0.5}"); }
std::string new_text() { return new_config().resolved().to_yaml(); }

TEST_CASE("a save follows links, also to what is not there yet") {
  const Folder folder;
  const fs::path& at = folder.path();
  fs::create_directories(at / "disk" / "deep");
  fs::create_directory_symlink("disk/deep", at / "short");
  fs::create_symlink("short/next", at / "latest");
  fs::create_symlink("../model", at / "disk" / "deep" / "next");
  for (const double value : {1, 2}) {
    save_tree(at / "latest", filled(value));
    CHECK(load_tree(at / "disk" / "model") == filled(value));
  }
  CHECK((fs::is_symlink(at / "latest") && fs::is_symlink(at / "short" / "next")));

  fs::create_symlink(at / "disk" / "run.yaml", at / "run.yaml");
  save_config(at / "run.yaml", new_config());
  CHECK(read_text(at / "disk" / "run.yaml") == new_text());

  fs::create_directory_symlink("disk/runs/1", at / "run");
  CheckpointManager(at / "run").save(5, filled(1), EmptyState{});
  CHECK(CheckpointManager(at / "disk" / "runs" / "1").latest_step() == 5);
}

TEST_CASE("a link that leads nowhere is refused and stays") {
  const Folder folder;
  const fs::path& at = folder.path();
  fs::create_symlink("b", at / "a");
  fs::create_symlink("a", at / "b");
  fs::create_symlink("none/model", at / "c");
  CHECK_REFUSED(save_tree(at / "a", filled(1)), "save_tree", "symbolic links");
  CHECK_REFUSED(save_config(at / "a", new_config()), "symbolic links");
  CHECK_REFUSED(CheckpointManager(at / "a").save(1, filled(1), EmptyState{}), "symbolic links");
  CHECK_REFUSED(save_tree(at / "c", filled(1)), "a link to", "none/model", "No such file");
  CHECK((files_in(at) == 3 && fs::is_symlink(at / "a") && fs::is_symlink(at / "c")));
}

TEST_CASE("a failed read is never taken for damage") {
  const Folder folder;
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  Tree params = filled(0);
  EmptyState state;
  for (const int step : {1, 2}) manager.save(step, filled(step), state);
  const int error = GENERATE(EIO, ESTALE, ETIMEDOUT);
  const Mount mount({.read = error, .broken = manager.path(2)});
  const std::string cause = std::generic_category().message(error);
  CHECK_REFUSED(manager.restore(params, state), "step-2", cause);
  CHECK_REFUSED(manager.latest_step(), cause);
  CHECK(params == filled(0));
  CHECK_THROWS_AS(load_tree(manager.path(2)), detail::SystemError);
  // The run can go on, but not back: the file that it would abandon cannot be identified.
  CHECK_REFUSED(manager.save(0, params, state), "step-2", cause);
  manager.save(3, params, state);
  CHECK(manager.steps() == std::vector<std::int64_t>{2, 3});
}

TEST_CASE("a mount may lack sync, but a sync may not fail") {
  const Folder folder;
  const CheckpointManager manager(folder.path() / "a" / "b", {.max_to_keep = 1});
  for (const int error : {EINVAL, ENOTSUP, ENOSYS, ENOTTY, 524}) {
    const Mount mount({.folder_sync = error, .file_sync = error});
    manager.save(error, filled(1), EmptyState{});
    CHECK(manager.latest_step() == error);
  }
  CHECK(manager.steps() == std::vector<std::int64_t>{524});
  for (const Mount::Faults& failure : {Mount::Faults{.folder_sync = EIO}, Mount::Faults{.file_sync = EIO}}) {
    const Mount mount(failure);
    CHECK_REFUSED(manager.save(600, filled(1), EmptyState{}), "Input/output error");
    CHECK(fs::exists(manager.path(524)));
  }
}

TEST_CASE("without rename a new file is saved, and an old one is kept") {
  const Folder folder;
  const Tree params{{"large", counting({300'000})}, {"small", counting({3})}};
  save_checkpoint(folder.path() / "usual", params, EmptyState{});
  const Mount mount({.rename = GENERATE(ENOSYS, ENOTSUP, EPERM), .out_of_order = GENERATE(0, EINVAL)});
  const fs::path path = folder.path() / "run";
  save_checkpoint(path, params, EmptyState{});
  CHECK_REFUSED(save_checkpoint(path, filled(1), EmptyState{}), "cannot rename", "new name");
  CHECK((read_text(path) == read_text(folder.path() / "usual")));
  save_tree(folder.path() / "tree", filled(1));
  CHECK(load_tree(folder.path() / "tree") == filled(1));
  CHECK(files_in(folder.path()) == 3);
}

TEST_CASE("a mount that renames but takes writes only in order replaces a file") {
  const Folder folder;
  const Mount mount({.out_of_order = EINVAL});
  for (const double value : {1, 2}) save_tree(folder.path() / "a", filled(value), {.checksums = true});
  CHECK(load_tree(folder.path() / "a") == filled(2));
}

TEST_CASE("a direct write that fails leaves no file") {
  const Folder folder;
  const Mount mount({.rename = ENOSYS, .write_once = ENOSPC, .broken = folder.path() / "a"});
  CHECK_REFUSED(save_tree(folder.path() / "a", filled(1)), "No space left");
  CHECK(files_in(folder.path()) == 0);
}

TEST_CASE("without rename the manager replaces only what is damaged or abandoned") {
  const Folder folder;
  const Mount mount({.rename = ENOSYS, .out_of_order = EINVAL});
  const CheckpointManager manager(folder.path(), {.max_to_keep = 2});
  for (const int step : {10, 20, 30}) manager.save(step, filled(step), EmptyState{});
  CHECK_REFUSED(manager.save(30, filled(0), EmptyState{}), "cannot rename");
  fs::resize_file(manager.path(30), 50);
  manager.save(30, filled(1), EmptyState{});
  manager.save(25, filled(2), EmptyState{});
  CHECK(manager.latest_step() == 25);
  manager.save(30, filled(3), EmptyState{});
  CHECK(manager.latest_step() == 30);
  CHECK(load_tree(manager.path(30))["params"] == filled(3));
  CHECK(files_in(folder.path()) == 2);
}

TEST_CASE("a config that fails to be saved leaves the old one") {
  const Folder folder;
  const fs::path path = folder.write("run.yaml", kOldText);
  SECTION("on a full disk") {
    const Mount mount({.rename = GENERATE(0, ENOSYS)});
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit small{30, limit.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const std::string message = error_of([&] { save_config(path, new_config()); });
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, handler);
    check_mentions(message, {"run.yaml", "cannot be written", "File too large"});
  }
  SECTION("at the rename") {
    const Mount mount({.rename = EIO});
    CHECK_REFUSED(save_config(path, new_config()), "Input/output error");
  }
  SECTION("in the midst of a write in place") {
    const Mount mount({.rename = ENOSYS, .write_once = EIO, .broken = path});
    CHECK_REFUSED(save_config(path, new_config()), "Input/output error");
  }
  CHECK(read_text(path) == kOldText);
  CHECK(files_in(folder.path()) == 1);
}

TEST_CASE("a config whose read fails is not taken in part") {
  const Folder folder;
  const fs::path path = folder.write("run.yaml", kOldText);
  const int error = GENERATE(EIO, ESTALE, ETIMEDOUT);
  const Mount mount({.read = error, .broken = path});
  CHECK_REFUSED(load_config(path), "run.yaml", "cannot be read", std::generic_category().message(error));
}

TEST_CASE("a config is read from a pipe") {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const detail::Descriptor reader(ends[0]);
  CHECK(write(ends[1], kOldText.data(), kOldText.size()) == std::ssize(kOldText));
  close(ends[1]);
  CHECK(load_config("/dev/fd/" + std::to_string(ends[0])).to_yaml() == parse_config(kOldText).to_yaml());
}

TEST_CASE("300 shards load with 256 open files at most") {
  const Folder folder;
  Tree expected;
  std::string entries;
  for (int i = 100; i < 400; ++i) {
    const std::string name = std::to_string(i);
    expected[name] = counting({2}, i);
    save_tree(folder.path() / name, Tree{{name, expected[name]}});
    entries.append(entries.empty() ? "\"" : ",\"").append(name).append("\":\"").append(name) += '"';
  }
  const fs::path index = folder.write("index.json", R"({"weight_map": {)" + entries + "}}");
  Tree loaded;
  Tree warmed = zeros_like(expected);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit few{256, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  CHECK_NOTHROW(loaded = load_tree(index));
  CHECK_NOTHROW(warm_start(index, warmed));
  setrlimit(RLIMIT_NOFILE, &limit);
  CHECK((loaded == expected && warmed == expected));

  const detail::Archive archive("test", index);
  save_tree(folder.path() / "399", Tree{{"399", counting({2})}});
  fs::last_write_time(folder.path() / "399", fs::file_time_type::clock::now() + std::chrono::hours(1));
  CHECK_REFUSED(detail::load_tensor(archive.at("399")), "399", "has changed");
}

TEST_CASE("a config is saved wherever a file can be written") {
  const Folder folder;
  const Mount mount({.rename = GENERATE(0, ENOSYS, EBUSY, EXDEV), .out_of_order = EINVAL});
  const fs::path old = folder.write("old.yaml", kOldText + std::string(1000, '#'));
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(old, kPrivate);
  for (const fs::path& path : {old, folder.path() / "new.yaml", folder.path() / std::string(255, 'n')}) {
    save_config(path, new_config());
    CHECK(read_text(path) == new_text());
  }
  CHECK(fs::status(old).permissions() == kPrivate);
  CHECK(files_in(folder.path()) == 3);
  CHECK_REFUSED(save_config(folder.path(), new_config()), "Is a directory");
}

TEST_CASE("a config is saved to a pipe, and to a file that is already open") {
  const Folder folder;
  const fs::path pipe = folder.path() / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  for (const fs::path& path : {pipe, folder.write("log", "")}) {
    const detail::Descriptor reader(open(path.c_str(), O_RDONLY | O_NONBLOCK));
    save_config(path == pipe ? pipe : fs::path("/dev/fd") / std::to_string(reader.get()), new_config());
    std::string text(4096, '\0');
    text.resize(std::max<ssize_t>(read(static_cast<int>(reader.get()), text.data(), text.size()), 0));
    CHECK(text == new_text());
  }
  CHECK(fs::is_fifo(pipe));
}

}  // namespace
}  // namespace optx::test
