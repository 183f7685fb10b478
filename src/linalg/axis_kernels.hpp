// The vectorised parts of transformations that work along a leaf's axes.
#pragma once

#include <cstddef>

#include "simd/isa.hpp"

namespace optx::detail {

/// A row-major array seen as [outer, extent, inner], with the axis of interest in the middle.
struct AxisSplit {
  std::size_t outer;
  std::size_t extent;
  std::size_t inner;
};

/// A run of values that share the accumulators of all axes but the last few.
template <class T>
struct Sm3Row {
  std::size_t count;
  T decay;
  T weight;
  T eps;
  /// The least of those shared accumulators.
  T least;
  /// For each value, the least of its other accumulators, and the largest sum at its position so far.
  const T* old;
  T* next;
};

template <class T>
struct AxisKernels {
  /// sums[o, i] += the sum over e of x[o, e, i]^2, in T.
  void (*add_squares_over_axis)(const T* x, AxisSplit split, T* sums);
  /// out[o, e, i] = x[o, e, i] * factors[o, i]. `out` may be `x`.
  void (*scale_along_axis)(const T* x, AxisSplit split, const T* factors, T* out);
  /// out = x - mean(x). If that mean is not finite in T, it writes nothing and returns false.
  bool (*subtract_mean)(const T* x, std::size_t count, T* out);
  /// Writes the preconditioned gradient, and returns the row's largest sum.
  T (*sm3_row)(const Sm3Row<T>& row, const T* g, T* out);
};

template <class T, Isa kIsa>
AxisKernels<T> axis_kernels_for();

template <class T>
const AxisKernels<T>& axis_kernels() {
  static const AxisKernels<T> kernels =
      for_active_isa([]<Isa kIsa>() { return axis_kernels_for<T, kIsa>(); });
  return kernels;
}

}  // namespace optx::detail
