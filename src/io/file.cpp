#include "io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "io/messages.hpp"

namespace optx::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporarySuffix = ".optx-tmp";

[[noreturn]] void fail_errno(std::string_view where, std::string_view action) {
  fail(where, "cannot {}: {}", action, std::generic_category().message(errno));
}

template <class Call>
auto retry_if_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

void require_regular(std::string_view where, const struct stat& status) {
  if (!S_ISREG(status.st_mode))
    fail(where, "expected a regular file, got {}", S_ISDIR(status.st_mode) ? "a folder" : "a device or pipe");
}

void sync_folder(std::string_view where, const fs::path& folder) {
  const Descriptor descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (descriptor.get() < 0 || (fsync(descriptor.get()) != 0 && errno != EINVAL))
    fail_errno(where, "sync the folder");
}

Descriptor open_locked(std::string_view where, const fs::path& path) {
  while (true) {
    Descriptor descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666));
    if (descriptor.get() < 0) fail_errno(where, "create a file in its folder");
    // A file system without locks still serves one writer.
    if (retry_if_interrupted([&] { return flock(descriptor.get(), LOCK_EX); }) != 0) return descriptor;
    struct stat held {};
    struct stat named {};
    if (fstat(descriptor.get(), &held) != 0) fail_errno(where, "write");
    // The writer that had the lock may have renamed or removed the file since it was opened.
    if (stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino) return descriptor;
  }
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

InputFile::InputFile(std::string_view function, const fs::path& path)
    : where_(in_file(function, path)), descriptor_(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status {};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) fail_errno(where_, "open");
  require_regular(where_, status);
  size_ = static_cast<std::size_t>(status.st_size);
}

void InputFile::read(std::size_t offset, std::size_t bytes, void* out) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = retry_if_interrupted([&] {
      return pread(descriptor_.get(), static_cast<char*>(out) + done, bytes - done,
                   static_cast<off_t>(offset + done));
    });
    if (got < 0) fail_damaged(where_, "cannot read: {}", std::generic_category().message(errno));
    if (got == 0) fail_damaged(where_, "truncated: expected {} bytes, got {}", size_, offset + done);
    done += static_cast<std::size_t>(got);
  }
}

std::string InputFile::read_all(std::size_t most_bytes) const {
  if (size_ > most_bytes) fail(where_, "expected at most {} bytes, got {}", most_bytes, size_);
  std::string text(size_, '\0');
  read(0, size_, text.data());
  return text;
}

AtomicFile::AtomicFile(std::string_view function, const fs::path& path) : where_(in_file(function, path)) {
  if (!path.has_filename()) fail(where_, "expected the name of a file");
  std::error_code error;
  target_ = fs::absolute(path, error);
  if (!error) target_ = fs::weakly_canonical(target_, error);  // A link is written through.
  if (error) fail(where_, "cannot write: {}", error.message());
  struct stat replaced {};
  const bool replaces = stat(target_.c_str(), &replaced) == 0;
  if (replaces) require_regular(where_, replaced);

  temporary_ = target_.parent_path() / fmt::format(".{}{}", target_.filename().string(), kTemporarySuffix);
  descriptor_ = open_locked(where_, temporary_);
  if (ftruncate(descriptor_.get(), 0) != 0) fail_errno(where_, "write");
  // Its owner must be able to open it again after a kill.
  if (replaces) fchmod(descriptor_.get(), (replaced.st_mode & 0777) | S_IWUSR);
}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(temporary_.c_str());
}

void AtomicFile::write(std::size_t offset, std::size_t bytes, const void* data) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t put = retry_if_interrupted([&] {
      return pwrite(descriptor_.get(), static_cast<const char*>(data) + done, bytes - done,
                    static_cast<off_t>(offset + done));
    });
    if (put < 0) fail_errno(where_, "write");
    done += static_cast<std::size_t>(put);
  }
#ifdef SYNC_FILE_RANGE_WRITE
  // The disk works while the rest is written, which leaves little for the sync. That reports any failure.
  constexpr std::size_t kStretch = std::size_t{8} << 20;
  if (const std::size_t end = (offset + bytes) / kStretch * kStretch; end > written_back_) {
    sync_file_range(descriptor_.get(), static_cast<off_t>(written_back_),
                    static_cast<off_t>(end - written_back_), SYNC_FILE_RANGE_WRITE);
    written_back_ = end;
  }
#endif
}

void AtomicFile::commit() {
  if (retry_if_interrupted([&] { return fsync(descriptor_.get()); }) != 0) fail_errno(where_, "write");
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_errno(where_, "replace");
  committed_ = true;
  sync_folder(where_, target_.parent_path());
}

std::string AtomicFile::target_of(std::string_view name) {
  if (name.size() <= kTemporarySuffix.size() || !name.starts_with('.') || !name.ends_with(kTemporarySuffix))
    return "";
  return std::string(name.substr(1, name.size() - 1 - kTemporarySuffix.size()));
}

void make_folder(std::string_view function, const fs::path& folder) {
  std::error_code error;
  if (fs::is_directory(folder, error)) return;
  const fs::path parent = folder.has_parent_path() ? folder.parent_path() : ".";
  if (parent != folder) make_folder(function, parent);
  const std::string where = in_file(function, folder);
  fs::create_directory(folder, error);
  if (error) fail(where, "cannot make the folder: {}", error.message());
  sync_folder(where, parent);
}

}  // namespace optx::detail
