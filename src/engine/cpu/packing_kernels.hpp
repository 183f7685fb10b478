// Moving the marked values of a float array to and from a buffer, a vector at a time. Where many narrow rows
// are named, that beats a move for each row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "simd/isa.hpp"

namespace optx::detail {

inline constexpr std::size_t kPackedAtOnce = 8;

/// The marked values from `first` to `last`, both of which are marked. The array reaches to the next multiple
/// of kPackedAtOnce, and the buffer has room for that many more.
struct MarkedValues {
  float* array;
  /// A bit for each value of the array, the lowest first.
  const std::uint8_t* marks;
  std::size_t first;
  std::size_t last;
};

/// Null where the instruction set cannot permute by a table.
struct PackingKernels {
  void (*pack)(const MarkedValues& values, float* buffer);
  /// It writes the unmarked values between `first` and `last` too, as they were.
  void (*unpack)(const MarkedValues& values, const float* buffer);
};

template <Isa kIsa>
PackingKernels packing_kernels_for();

}  // namespace optx::detail
