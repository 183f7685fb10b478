#include "tree/pattern.hpp"

#include <regex>

#include "support/arguments.hpp"
#include "support/fail.hpp"

namespace optx::detail {

namespace {

constexpr double kMaxRepetitions = 256;

// A counted repetition is compiled as that many copies, and those of groups may nest.
double repetitions(const std::string& text) {
  static const std::regex count(R"(([)}]?)\{(?:\d*,)?(\d+),?\})");
  double of_groups = 1;
  double of_atoms = 1;
  for (std::sregex_iterator each(text.begin(), text.end(), count), end; each != end; ++each) {
    const double copies = std::max(std::strtod(each->str(2).c_str(), nullptr), 1.0);
    if (each->length(1) > 0 || (each->position() > 0 && text[each->position() - 1] == '}')) {
      of_groups *= copies;
    } else {
      of_atoms = std::max(of_atoms, copies);
    }
  }
  return of_groups * of_atoms;
}

}  // namespace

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
  if (repetitions(text_) > kMaxRepetitions) {
    arguments.refuse(
        argument, fmt::format("a pattern whose counted repetitions multiply to at most {}", kMaxRepetitions),
        fmt::format("'{}'", text_));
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
