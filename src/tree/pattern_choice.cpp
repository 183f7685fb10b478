#include "tree/pattern_choice.hpp"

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

std::optional<std::size_t> choose_pattern(const std::vector<Pattern>& patterns, const std::string& path) {
  std::optional<std::size_t> chosen;
  for (std::size_t i = 0; i < patterns.size(); ++i) {
    const bool may_win = !chosen || lengthens_name(patterns[i].text(), patterns[*chosen].text());
    if (may_win && patterns[i].found_in(path)) chosen = i;
  }
  return chosen;
}

}  // namespace optx::detail
