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
  /// Refuses a pattern without a match that looks for a name, where the paths are only numbers.
  void require_names(const std::string& pattern) const;
  /// Refuses a leaf that `patterns` match only by a part of a number, as "blocks.1" matches "blocks.10", if
  /// the tree has the shorter number too.
  void require_whole_number(std::span<const Pattern> patterns, const LeafNames& leaf) const;
  /// Refuses a case that gets no leaf, after a case that matches all.
  void require_reachable(const std::vector<Pattern>& cases) const;
  /// Refuses a leaf that `cases[chosen]` takes by its longer name, if an earlier case matches elsewhere in
  /// the leaf's paths.
  void require_sure_choice(const std::vector<Pattern>& cases, std::size_t chosen,
                           const LeafNames& leaf) const;
};

}  // namespace optx::detail
