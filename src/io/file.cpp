#include "io/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "io/messages.hpp"

namespace optx::detail {
namespace {

namespace fs = std::filesystem;

template <class Call>
auto retry_if_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

SystemError::SystemError(std::string_view where, std::string_view action, int code)
    : Error(fmt::format("{}: cannot {}: {}", where, action, std::generic_category().message(code))),
      code_(code) {}

void fail_errno(std::string_view where, std::string_view action) { throw SystemError(where, action, errno); }

bool means_unsupported(int code) {
  constexpr int kKernelsOwn = 524;  // Linux's ENOTSUPP, which network file systems let out.
  for (const int each : {EINVAL, ENOSYS, ENOTSUP, EOPNOTSUPP, ENOTTY, kKernelsOwn}) {
    if (code == each) return true;
  }
  return false;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

InputFile::InputFile(std::string_view function, const fs::path& path)
    : where_(in_file(function, path)), descriptor_(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status {};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) fail_errno(where_, "open");
  if (!S_ISREG(status.st_mode))
    require_regular(where_, S_ISDIR(status.st_mode) ? fs::file_type::directory : fs::file_type::unknown);
  size_ = static_cast<std::size_t>(status.st_size);
}

void InputFile::read(std::size_t offset, std::size_t bytes, void* out) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got = retry_if_interrupted([&] {
      return pread(descriptor_.get(), static_cast<char*>(out) + done, bytes - done,
                   static_cast<off_t>(offset + done));
    });
    if (got < 0) fail_errno(where_, "read");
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

void OutputFile::write(std::size_t offset, std::size_t bytes, const void* data) {
  for (std::size_t done = 0; done < bytes;) {
    const char* rest = static_cast<const char*>(data) + done;
    const ssize_t put = retry_if_interrupted([&] {
      return order_ == Order::any ? pwrite(descriptor_, rest, bytes - done, static_cast<off_t>(offset + done))
                                  : ::write(descriptor_, rest, bytes - done);
    });
    if (put < 0 && offset != end_ && (means_unsupported(errno) || errno == ESPIPE || errno == EPERM))
      throw OutOfOrder(where_, "write out of order", errno);
    if (put < 0) fail_errno(where_, "write");
    done += static_cast<std::size_t>(put);
  }
  end_ = offset + bytes;
#ifdef SYNC_FILE_RANGE_WRITE
  // The disk works while the rest is written, which leaves little for the sync. That reports any failure.
  constexpr std::size_t kStretch = std::size_t{8} << 20;
  if (const std::size_t end = end_ / kStretch * kStretch; end > written_back_) {
    sync_file_range(descriptor_, static_cast<off_t>(written_back_), static_cast<off_t>(end - written_back_),
                    SYNC_FILE_RANGE_WRITE);
    written_back_ = end;
  }
#endif
}

void OutputFile::sync() {
  if (retry_if_interrupted([&] { return fsync(descriptor_); }) == 0) return;
  // Without a sync, a failed upload shows only on closing. Closing a copy keeps the file's lock.
  if (!means_unsupported(errno) || close(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0)) != 0)
    fail_errno(where_, "write");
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

void require_regular(std::string_view where, fs::file_type type) {
  if (type == fs::file_type::regular) return;
  fail(where, "expected a regular file, got {}",
       type == fs::file_type::directory ? "a folder" : "a device or pipe");
}

void sync_folder(std::string_view where, const fs::path& folder) {
  const Descriptor descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (descriptor.get() >= 0 && retry_if_interrupted([&] { return fsync(descriptor.get()); }) == 0) return;
  // A folder that may be written but not read cannot be opened, and some systems sync only what is open for
  // writing, which a folder never is.
  const bool cannot_ever = errno == (descriptor.get() < 0 ? EACCES : EBADF) || means_unsupported(errno);
  if (!cannot_ever) fail_errno(where, "sync the folder");
}

void make_folder(std::string_view function, const fs::path& folder) {
  const std::string where = in_file(function, folder);
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (fs::is_directory(status)) return;
  if (!fs::status_known(status)) throw SystemError(where, "make the folder", error.value());
  const fs::path parent = folder.has_parent_path() ? folder.parent_path() : ".";
  if (const fs::path target = fs::read_symlink(folder, error); !error)
    return make_folder(function, parent / target);
  if (parent != folder) make_folder(function, parent);
  fs::create_directory(folder, error);
  if (error) throw SystemError(where, "make the folder", error.value());
  sync_folder(where, parent);
}

}  // namespace optx::detail
