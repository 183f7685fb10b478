// Files as the operating system has them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace optx::detail {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

/// A regular file, which several threads may read at once. It stays the same file if its path is replaced.
class InputFile {
 public:
  InputFile(std::string_view function, const std::filesystem::path& path);

  /// See in_file.
  const std::string& where() const { return where_; }
  std::size_t size() const { return size_; }

  void read(std::size_t offset, std::size_t bytes, void* out) const;
  /// The whole file, which is refused if it has more than `most_bytes`.
  std::string read_all(std::size_t most_bytes) const;

 private:
  std::string where_;
  Descriptor descriptor_;
  std::size_t size_ = 0;
};

/// A file that takes the place of `path` at `commit`, whole and synced, and otherwise leaves no trace.
///
/// Until then it is ".NAME.optx-tmp" beside `path`, and locked. So a second writer waits for the first, and a
/// later one reuses what a killed one left.
class AtomicFile {
 public:
  AtomicFile(std::string_view function, const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::size_t offset, std::size_t bytes, const void* data);
  void commit();

  /// The name of the file that `name` was to replace, or "" if it is not a temporary file's.
  static std::string target_of(std::string_view name);

 private:
  std::string where_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  Descriptor descriptor_;
  std::size_t written_back_ = 0;
  bool committed_ = false;
};

/// Makes a folder and its parents durably.
void make_folder(std::string_view function, const std::filesystem::path& folder);

}  // namespace optx::detail
