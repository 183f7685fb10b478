// Files that are often mistaken for those that optx reads.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace optx::detail {

struct ForeignFile {
  /// "a GGUF file".
  std::string_view what;
  /// How to get a file of tensors that optx reads.
  std::string_view remedy;
};

/// How much of a file's start `foreign_file` looks at.
inline constexpr std::size_t kSignatureBytes = 256;

/// What the file that begins with `start` is, if it is well known.
std::optional<ForeignFile> foreign_file(std::string_view start);

}  // namespace optx::detail
