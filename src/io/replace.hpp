// Putting a new file in the place of a path, so that a failure leaves the old one.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/file.hpp"
#include "optx/detail/function_ref.hpp"

namespace optx::detail {

/// Writes a whole file. If the file system turns one way of writing down, it is called again for the next.
using FileWriter = FunctionRef<void(OutputFile&)>;

/// There is an old file, and no way to replace it safely.
class CannotReplace : public Error {
  using Error::Error;
};

/// An open file that is removed unless it is kept.
class Draft {
 public:
  Draft(std::filesystem::path path, Descriptor descriptor)
      : path_(std::move(path)), descriptor_(std::move(descriptor)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const Descriptor& descriptor() const { return descriptor_; }
  void keep() { kept_ = true; }

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
  bool kept_ = false;
};

/// Makes a folder if need be, and waits until no other thread or process has a FolderLock on it. The system
/// frees that of a killed process.
class FolderLock {
 public:
  FolderLock(std::string_view function, const std::filesystem::path& folder);

 private:
  /// A file, since NFS does not share the lock of a folder between hosts.
  std::optional<Draft> file_;
};

/// Makes `path`, or what it links to, a regular file that is whole and synced. An error leaves no trace.
///
/// Until then the draft is ".NAME.optx-tmp" beside `path`, and locked. So a second writer waits for the
/// first, and a later one reuses what a killed one left. Where there is no rename, a new file is written
/// directly.
void replace_file(std::string_view function, const std::filesystem::path& path, FileWriter write);

/// replace_file for a writer that only appends. It also takes whatever else a shell's `>` does, and writes
/// that in place: a pipe, a device, /dev/stdout, or an old file that cannot be renamed over.
void write_text_file(const std::filesystem::path& path, FileWriter write);

/// The name of the file that `name` was to replace, or "" if it is not a temporary file's.
std::string target_of_temporary(std::string_view name);

}  // namespace optx::detail
