// Refusals of patterns that are valid, but cannot do to a tree what they were meant to.
#pragma once

#include <span>
#include <string_view>

#include "tree/node.hpp"
#include "tree/pattern.hpp"

namespace optx::detail {

/// The leaves of a tree, for checking patterns against. `what` starts the messages.
struct PatternChecks {
  std::string_view what;
  std::vector<LeafNames> leaves;

  bool matches_any(const Pattern& pattern) const;

  /// Refuses a pattern that is not empty and matches no leaf.
  void require_match(const Pattern& pattern) const;
  /// For a pattern that matches no leaf: refuses it if it looks for a name and the paths are only numbers.
  void require_names(const std::string& pattern) const;
  /// Refuses a leaf that `patterns` match only by a part of a number, as "blocks.1" matches "blocks.10", if
  /// the tree has the shorter number too.
  void require_whole_number(std::span<const Pattern> patterns, const LeafNames& leaf) const;
  /// For cases of which the first wins: refuses one that gets no leaf after one that matches all.
  void require_reachable(const std::vector<Pattern>& cases) const;
};

}  // namespace optx::detail
