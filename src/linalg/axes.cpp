#include "linalg/axes.hpp"

#include <numeric>

#include "support/fail.hpp"

namespace optx::detail {

AxisSet checked_axes(std::span<const std::int64_t> axes, const Shape& shape, std::string_view what,
                     FunctionRef<std::string()> leaf) {
  const auto rank = static_cast<std::int64_t>(shape.rank());
  AxisSet set;
  for (const std::int64_t axis : axes) {
    if (axis < -rank || axis >= rank) {
      fail(what, "expected axes in [{}, {}) for {}, of shape {}, got {}", -rank, rank, leaf(),
           to_string(shape), axis);
    }
    const auto index = static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
    if (set[index]) fail(what, "expected distinct axes for {}, got axis {} repeated", leaf(), index);
    set.set(index);
  }
  return set;
}

AxisSplit split_at(const Shape& shape, std::size_t axis) {
  const auto product = [](const std::size_t* first, const std::size_t* last) {
    return std::accumulate(first, last, std::size_t{1}, std::multiplies());
  };
  return {product(shape.begin(), shape.begin() + axis), shape[axis],
          product(shape.begin() + axis + 1, shape.end())};
}

Slices::Slices(const Shape& shape, AxisSet axes) : size_(shape.count()) {
  AxisSet summed;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (rank_ > 0 && summed[rank_ - 1] == axes[axis]) {
      extents_[rank_ - 1] *= shape[axis];
    } else {
      summed[rank_] = axes[axis];
      extents_[rank_++] = shape[axis];
    }
  }
  rank_ = std::max<std::size_t>(rank_, 1);
  for (std::size_t axis = rank_; axis-- > 0;) {
    if (summed[axis]) continue;
    steps_[axis] = count_;
    count_ *= extents_[axis];
  }
}

}  // namespace optx::detail
