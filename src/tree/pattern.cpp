#include "tree/pattern.hpp"

#include <regex>
#include <unordered_map>

#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "support/messages.hpp"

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

std::regex compile(const std::string& text) {
  auto syntax = std::regex::ECMAScript | std::regex::nosubs;
#ifdef __GLIBCXX__
  // The default matcher backtracks, and takes exponential time on patterns such as (a*)*b.
  syntax |= std::regex_constants::__polynomial;
#endif
  return std::regex(text, syntax);
}

}  // namespace

struct Pattern::Compiled {
  std::regex expression;
};

Pattern::Pattern(std::string text, std::string_view function, std::string_view argument)
    : text_(std::move(text)) {
  // Living patterns of the same text share one automaton, since a config's aliases can repeat one at no cost.
  thread_local std::unordered_map<std::string, std::weak_ptr<const Compiled>> known;
  thread_local std::size_t tidy_at = 0;
  if (const auto found = known.find(text_); found != known.end()) compiled_ = found->second.lock();
  if (compiled_) return;

  const Arguments arguments(function);
  if (text_.size() > kMaxBytes) {
    arguments.refuse(argument, fmt::format("a pattern of at most {} bytes", kMaxBytes),
                     fmt::format("{} bytes", text_.size()));
  }
  if (repetitions(text_) > kMaxRepetitions) {
    arguments.refuse(
        argument, fmt::format("a pattern whose counted repetitions multiply to at most {}", kMaxRepetitions),
        in_quotes(text_));
  }
  try {
    compiled_ = std::make_shared<const Compiled>(Compiled{compile(text_)});
  } catch (const std::regex_error& error) {
    arguments.refuse(
        argument, "a regular expression",
        fmt::format(R"({} ({}); patterns are regular expressions, not wildcards: *.bias is '.*\.bias$')",
                    in_quotes(text_), error.what()));
  }
  known[text_] = compiled_;
  if (known.size() > tidy_at) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    tidy_at = 2 * known.size();
  }
}

bool Pattern::found_in(const std::string& path) const {
  if (path.size() > kMaxPathBytes) {
    fail("pattern", "expected a path of at most {} bytes, got {} that start with '{}'", kMaxPathBytes,
         path.size(), shortened(path, 40));
  }
  try {
    return std::regex_search(path, compiled_->expression);
  } catch (const std::regex_error&) {  // Other libraries than g++'s backtrack, and give up after a while.
    fail("pattern", "expected a pattern that can be matched in reasonable time, got {} on {}",
         in_quotes(text_), in_quotes(path));
  }
}

std::string Pattern::blanked_in(const std::string& path) const {
  return std::regex_replace(path, compiled_->expression, "#");
}

}  // namespace optx::detail
