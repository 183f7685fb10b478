#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tree/pattern.hpp"

namespace optx::detail {

/// The first of `patterns` that matches `path`, unless a later one that matches spells a longer name around
/// it: "blocks.10" wins over "blocks.1", and "deconv" over "conv".
std::optional<std::size_t> choose_pattern(const std::vector<Pattern>& patterns, const std::string& path);

}  // namespace optx::detail
