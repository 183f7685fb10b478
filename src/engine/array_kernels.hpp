// Kernels on plain arrays, for reductions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/isa.hpp"

namespace optx::detail {

enum class SumKind : std::uint8_t { squares, magnitudes, products, squared_differences };

/// A row-major array seen as [outer, extent, inner], with the axis of interest in the middle.
struct AxisSplit {
  std::size_t outer;
  std::size_t extent;
  std::size_t inner;
};

template <class T>
struct ArrayKernels {
  /// The sum in T, which may overflow or underflow. `b` is read only by the kinds that need two arrays.
  T (*sum)(SumKind kind, const T* a, const T* b, std::size_t count);
  /// sums[o, i] += the sum over e of x[o, e, i]^2, in T.
  void (*add_squares_over_axis)(const T* x, AxisSplit split, T* sums);
  /// out[o, e, i] = x[o, e, i] * factors[o, i]. `out` may be `x`.
  void (*scale_along_axis)(const T* x, AxisSplit split, const T* factors, T* out);
};

template <class T, Isa kIsa>
ArrayKernels<T> array_kernels_for();

template <class T>
const ArrayKernels<T>& array_kernels() {
  static const ArrayKernels<T> kernels =
      for_active_isa([]<Isa kIsa>() { return array_kernels_for<T, kIsa>(); });
  return kernels;
}

}  // namespace optx::detail
