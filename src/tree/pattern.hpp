#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace optx::detail {

/// A regular expression (ECMAScript, without back-references) for leaves' paths.
class Pattern {
 public:
  static constexpr std::size_t kMaxBytes = 1024;
  static constexpr std::size_t kMaxPathBytes = 4096;

  /// Throws an ArgumentError that names `function` and `argument` if the text is invalid or too long.
  Pattern(std::string text, std::string_view function, std::string_view argument);

  /// True if the pattern matches anywhere in `path`.
  bool found_in(const std::string& path) const;
  /// `path` with "#" in place of each match.
  std::string blanked_in(const std::string& path) const;
  const std::string& text() const { return text_; }

 private:
  struct Compiled;
  std::string text_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace optx::detail
