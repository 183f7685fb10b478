#include "tree/pattern.hpp"

#include <regex>

#include "support/arguments.hpp"
#include "support/fail.hpp"

namespace optx::detail {

struct Pattern::Compiled {
  std::regex expression;
};

Pattern::Pattern(std::string text, std::string_view function, std::string_view argument)
    : text_(std::move(text)) {
  const Arguments arguments(function);
  if (text_.size() > kMaxBytes) {
    arguments.refuse(argument, fmt::format("a pattern of at most {} bytes", kMaxBytes),
                     fmt::format("{} bytes", text_.size()));
  }
  auto syntax = std::regex::ECMAScript | std::regex::nosubs;
#ifdef __GLIBCXX__
  // The default matcher backtracks, and takes exponential time on patterns such as (a*)*b.
  syntax |= std::regex_constants::__polynomial;
#endif
  try {
    compiled_ = std::make_shared<const Compiled>(Compiled{std::regex(text_, syntax)});
  } catch (const std::regex_error& error) {
    arguments.refuse(argument, "a regular expression", fmt::format("'{}' ({})", text_, error.what()));
  }
}

bool Pattern::found_in(const std::string& path) const {
  if (path.size() > kMaxPathBytes) {
    fail("pattern", "expected a path of at most {} bytes, got {} that start with '{}'", kMaxPathBytes,
         path.size(), path.substr(0, 40));
  }
  return std::regex_search(path, compiled_->expression);
}

}  // namespace optx::detail
