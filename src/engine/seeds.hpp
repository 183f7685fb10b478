// Which random numbers each value gets. Every back end draws the same.
#pragma once

#include <cstddef>

#include "support/hash.hpp"

namespace optx::detail {

/// A run of this many values shares a seed, and within it a value is known by its position.
inline constexpr std::size_t kValuesPerSeed = 512;

/// Of the run that holds this position of the leaf whose path has the hash `salt`.
constexpr std::uint64_t seed_of_run(std::uint64_t seed, std::uint64_t salt, std::size_t position) {
  return mix(mix(seed, salt) | 1U, position / kValuesPerSeed);
}

/// For rounding a rule's operand number `slot` to 8 bits.
constexpr std::uint64_t seed_of_codes(std::uint64_t seed, std::size_t slot, std::uint64_t salt) {
  return mix(seed + slot, salt) | 1U;
}

/// For rounding that operand to a half type, when it is converted apart from the rule.
constexpr std::uint64_t seed_of_halves(std::uint64_t run_seed, std::size_t slot) {
  return mix(run_seed, slot) | 1U;
}

}  // namespace optx::detail
