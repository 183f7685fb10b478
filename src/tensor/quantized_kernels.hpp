// Coding one block of 8-bit state.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/isa.hpp"

namespace optx::detail {

/// The most values that share a base.
inline constexpr std::size_t kQuantizedBlock = 128;

using BlockBase = std::uint16_t;

struct BlockRng {
  /// If not, values are rounded to nearest.
  bool is_random;
  /// One number serves the block: each value's chance is uniform, and independent of other steps'.
  std::uint32_t bits;
};

/// They compute with integers, so every instruction set gives the same bits.
struct BlockKernels {
  /// Of any part of a block.
  void (*decode)(const std::uint8_t* codes, std::size_t count, BlockBase base, float* out);
  BlockBase (*encode)(const float* in, std::size_t count, BlockRng rng, std::uint8_t* codes);
};

template <bool kSigned, Isa kIsa>
BlockKernels block_kernels_for();

}  // namespace optx::detail
