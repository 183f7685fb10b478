#pragma once

#include <optional>
#include <vector>

#include "tree/node.hpp"
#include "tree/pattern.hpp"

namespace optx::detail {

/// True if the pattern is found in any name of the leaf.
bool matches_leaf(const Pattern& pattern, const LeafNames& names);
bool any_matches_leaf(const std::vector<Pattern>& patterns, const LeafNames& names);

/// The first of `patterns` that matches the leaf, unless a later one that matches spells a longer name around
/// it: "blocks.10" wins over "blocks.1", and "deconv" over "conv". PatternChecks::require_sure_choice refuses
/// the leaves for which that is only a guess.
std::optional<std::size_t> choose_pattern(const std::vector<Pattern>& patterns, const LeafNames& names);

}  // namespace optx::detail
