#include "tree/pattern_choice.hpp"

#include <algorithm>

namespace optx::detail {
namespace {

bool is_in_name(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

/// True if `shorter` stands in `longer`, and a name there runs on past one of its ends.
bool lengthens_name(std::string_view longer, std::string_view shorter) {
  const auto joins = [&](std::size_t at) {
    return at > 0 && at < longer.size() && is_in_name(longer[at - 1]) && is_in_name(longer[at]) &&
           (at == 1 || longer[at - 2] != '\\');  // The b of \b is no part of a name.
  };
  if (shorter.empty()) return false;
  for (std::size_t at = longer.find(shorter); at != std::string_view::npos;
       at = longer.find(shorter, at + 1)) {
    if (joins(at) || joins(at + shorter.size())) return true;
  }
  return false;
}

}  // namespace

bool matches_leaf(const Pattern& pattern, const LeafNames& names) {
  return std::ranges::any_of(names, [&](const std::string& name) { return pattern.found_in(name); });
}

bool any_matches_leaf(const std::vector<Pattern>& patterns, const LeafNames& names) {
  return std::ranges::any_of(patterns, [&](const Pattern& each) { return matches_leaf(each, names); });
}

std::optional<std::size_t> choose_pattern(const std::vector<Pattern>& patterns, const LeafNames& names) {
  std::optional<std::size_t> chosen;
  for (std::size_t i = 0; i < patterns.size(); ++i) {
    const bool may_win = !chosen || lengthens_name(patterns[i].text(), patterns[*chosen].text());
    if (may_win && matches_leaf(patterns[i], names)) chosen = i;
  }
  return chosen;
}

}  // namespace optx::detail
