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

/// The regular expression for what a shell would make of `text`, such as .*\.bias$ for *.bias.
std::string from_wildcards(std::string_view text) {
  std::string result;
  bool in_braces = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '{' || c == '}') in_braces = c == '{';
    if (c == '*') {
      if (!result.ends_with(".*")) result += ".*";
    } else if (c == '\\') {
      result += text.substr(i++, 2);
    } else if (c == '.') {
      result += "\\.";
    } else if (c == '!' && result.ends_with('[')) {
      result += '^';
    } else {
      result += c == '?' ? '.' : c == '{' ? '(' : c == '}' ? ')' : c == ',' && in_braces ? '|' : c;
    }
  }
  return result.ends_with(".*") || result.ends_with('$') ? result : result + '$';
}

/// The regular expression that matches `text` itself.
std::string from_literal(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view("\\^$.|?*+()[]{}").find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

/// What to say after text that is no regular expression, for the `reason` that the library gave.
std::string advice(const std::string& text, std::string_view reason) {
  // A wildcard where there is nothing to repeat. "(?" starts a kind of group instead.
  static const std::regex wildcard(R"(^[*?]|[|^][*?]|\(\*)");
  if (const std::string meant = from_wildcards(text); std::regex_search(text, wildcard)) {
    try {
      compile(meant);
      return fmt::format("; patterns are regular expressions, not wildcards: did you mean {}?",
                         in_quotes(meant));
    } catch (const std::regex_error&) {
      return "; patterns are regular expressions, not wildcards: write '.*' for any text";
    }
  }
  return fmt::format(" ({}); patterns are regular expressions: to match this very text, write {}", reason,
                     in_quotes(from_literal(text)));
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
    arguments.refuse(argument, "a regular expression", in_quotes(text_) + advice(text_, error.what()));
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

}  // namespace optx::detail
