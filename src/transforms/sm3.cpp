#include "optx/transforms/factored.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/definition.hpp"
#include "transforms/common.hpp"
#include "transforms/rules/momentum.hpp"

namespace optx {

using namespace detail;

namespace {

Shape accumulators_shape(const Shape& shape) {
  return {shape.rank() == 0 ? 1 : std::accumulate(shape.begin(), shape.end(), std::size_t{0})};
}

/// Divides the leaf by the roots of its accumulators, which are operand 0, and advances them.
template <class T>
void precondition(const WholeLeaf<T>& leaf, const ScaleBySm3Options& options) {
  if (leaf.shape.count() == 0) return;
  const Shape shape = leaf.shape.rank() == 0 ? Shape{1} : leaf.shape;
  const std::size_t last = shape.rank() - 1;
  const std::size_t width = shape[last];
  const std::size_t size = accumulators_shape(shape).count();
  const T* const old = leaf.open(0);
  T* const next = leaf.temporary(size);
  std::fill_n(next, size, 0);
  const auto decay = static_cast<T>(options.b2);
  const auto weight = static_cast<T>(options.b2 == 1 ? 1 : 1 - options.b2);
  const auto eps = static_cast<T>(options.eps);

  for (std::size_t start = 0; start < shape.count(); start += width) {
    // Where the accumulators that cover this whole row are.
    std::array<std::size_t, max_rank> covering{};
    T least = std::numeric_limits<T>::infinity();
    for (std::size_t axis = last, rest = start / width, offset = size - width; axis-- > 0;
         rest /= shape[axis]) {
      offset -= shape[axis];
      covering[axis] = offset + rest % shape[axis];
      least = std::min(least, old[covering[axis]]);
    }
    T largest = 0;
    for (std::size_t i = start, column = size - width; column < size; ++i, ++column) {
      const T g = leaf.in[i];
      const T sum = decay * std::min(least, old[column]) + weight * g * g;
      next[column] = std::max(next[column], sum);
      largest = std::max(largest, sum);
      leaf.out[i] = sum == 0 ? 0 : g / std::sqrt(sum + eps);
    }
    for (std::size_t axis = 0; axis < last; ++axis)
      next[covering[axis]] = std::max(next[covering[axis]], largest);
  }
  leaf.write_back(0, next);
}

}  // namespace

Transformation<ScaleBySM3State> scale_by_sm3(const ScaleBySm3Options& options) {
  Arguments("scale_by_sm3")
      .fraction("b1", options.b1)
      .fraction("b2", options.b2)
      .non_negative("eps", options.eps);
  const auto shape_of = [](const Shape& shape) { return accumulators_shape(shape); };
  return Stage<ScaleBySM3State>("scale_by_sm3")
      .mixes_rows()
      .init([=](const TreeView& params) {
        return ScaleBySM3State{state_shaped(params, shape_of), state_like(params)};
      })
      .check(
          [=](Updates& updates, ScaleBySM3State& state) { expect_shapes(updates, state.mu, "mu", shape_of); })
      .update([=](Updates& updates, ScaleBySM3State& state) {
        transform_leaves(updates, {any_shape(state.mu)},
                         [options]<class T>(const WholeLeaf<T>& leaf) { precondition(leaf, options); });
        updates.map(EmaRule{{}, options.b1, 1}, state.nu);
      });
}

}  // namespace optx
