// Sums over any set of a leaf's axes, for functions of whole leaves.
#pragma once

#include <array>
#include <bitset>
#include <cmath>
#include <cstdint>
#include <optx/detail/function_ref.hpp>
#include <span>
#include <string_view>

#include "engine/cpu/checked_sum.hpp"
#include "engine/whole_leaf.hpp"
#include "linalg/axis_kernels.hpp"

namespace optx::detail {

using AxisSet = std::bitset<max_rank>;

/// Refuses an axis that is out of range or repeated. `what` names the function; `leaf` is a quoted path.
AxisSet checked_axes(std::span<const std::int64_t> axes, const Shape& shape, std::string_view what,
                     FunctionRef<std::string()> leaf);

/// The axis that holds the outputs of a weight of rank 2 or more.
inline std::size_t output_axis(const Shape& shape, WeightLayout layout) {
  if (layout == WeightLayout::outputs_last || layout == WeightLayout::table) return shape.rank() - 1;
  return layout == WeightLayout::inputs_first ? 1 : 0;
}

/// True if a weight is one matrix of its outputs by all its other axes.
inline bool is_one_matrix(const Shape& shape, WeightLayout layout) {
  const bool is_kernel = layout == WeightLayout::outputs_first || layout == WeightLayout::inputs_first;
  return shape.rank() == 2 || (shape.rank() > 2 && is_kernel);
}

AxisSplit split_at(const Shape& shape, std::size_t axis);

/// out = factor x, for a factor that T need not hold. `out` may be `x`.
template <class T>
void scale_values(const T* x, std::size_t count, WideFloat factor, T* out) {
  if (const auto narrow = static_cast<T>(factor); std::isnormal(narrow))
    return axis_kernels<T>().scale_along_axis(x, {1, count, 1}, &narrow, out);
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<T>(x[i] * factor);
}

/// Divides a row-major array into slices: the values that differ only on the chosen axes.
class Slices {
 public:
  Slices(const Shape& shape, AxisSet axes);

  std::size_t count() const { return count_; }

  /// Calls `visit(position, slice)` for each value, in order.
  template <class Visit>
  void for_each(Visit visit) const {
    const std::size_t last = rank_ - 1;
    std::array<std::size_t, max_rank> index{};
    for (std::size_t position = 0, slice = 0; position < size_;) {
      if (steps_[last] == 0) {
        for (std::size_t i = 0; i < extents_[last]; ++i) visit(position++, slice);
      } else {
        for (std::size_t i = 0; i < extents_[last]; ++i) visit(position++, slice + i);
      }
      for (std::size_t axis = last; axis-- > 0; index[axis] = 0) {
        slice += steps_[axis];
        if (++index[axis] < extents_[axis]) break;
        slice -= steps_[axis] * extents_[axis];
      }
    }
  }

 private:
  // Neighbouring axes that are both chosen, or both not, are merged.
  std::array<std::size_t, max_rank> extents_{1};
  std::array<std::size_t, max_rank> steps_{};
  std::size_t rank_ = 0;
  std::size_t size_;
  std::size_t count_ = 1;
};

/// For each slice, the sum of `term(position)`, in the leaf's temporary memory.
template <class T, class Term>
std::span<WiderThan<T>> slice_sums(const WholeLeaf<T>& leaf, const Slices& slices, Term term) {
  const std::span sums(leaf.template temporary<WiderThan<T>>(slices.count()), slices.count());
  std::fill(sums.begin(), sums.end(), 0);
  slices.for_each([&](std::size_t position, std::size_t slice) { sums[slice] += term(position); });
  return sums;
}

/// For each slice, the L2 norm of `value(position)`.
template <class T, class Value>
std::span<WiderThan<T>> slice_norms(const WholeLeaf<T>& leaf, const Slices& slices, Value value) {
  const auto norms = slice_sums(leaf, slices, [&](std::size_t position) {
    const WiderThan<T> x = value(position);
    return x * x;
  });
  for (auto& norm : norms) norm = wide::sqrt(norm);
  return norms;
}

}  // namespace optx::detail
