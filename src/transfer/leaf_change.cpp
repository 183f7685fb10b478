#include "transfer/leaf_change.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "remap/remapping.hpp"
#include "support/fail.hpp"

namespace optx::detail {

void LeafChange::add(std::string_view where, const LeafRemap& remap,
                     std::optional<std::size_t>& checked_rows) {
  const std::vector<std::int64_t>& indices = remap.indices;
  if (remap.grows && !indices.empty())
    fail(where, "expected indices or grows for the pattern '{}', got both", remap.pattern);
  const auto rank = static_cast<std::int64_t>(new_shape.rank());
  if (old_shape.rank() != new_shape.rank())
    fail(where, "expected it to keep its rank, got {} after {}", to_string(new_shape), to_string(old_shape));
  if (remap.axis < -rank || remap.axis >= rank)
    fail(where, "expected an axis of {}, which has the axes in [{}, {}), got {}", to_string(new_shape), -rank,
         rank, remap.axis);
  const auto axis = static_cast<std::size_t>(remap.axis < 0 ? remap.axis + rank : remap.axis);
  if ((named >> axis & 1U) != 0)
    fail(where, "expected one remap of axis {}, got a second, '{}'", axis, remap.pattern);
  if (fill == nullptr && remap.fill) fill = &*remap.fill;

  if (remap.grows || (indices.empty() && new_shape[axis] > 0)) {
    if (new_shape[axis] < old_shape[axis])
      fail(where, "expected axis {} to grow, got {} after {}; give indices", axis, to_string(new_shape),
           to_string(old_shape));
    grown.push_back(std::make_shared<const AxisIndices>(leading_indices(old_shape[axis], new_shape[axis])));
    return move_axis(axis, *grown.back());
  }
  if (indices.size() != new_shape[axis]) {
    fail(where, "expected {} indices for axis {} of {}, got {}, so its remaps give {}", new_shape[axis], axis,
         to_string(new_shape), indices.size(), to_string(new_shape.with(axis, indices.size())));
  }
  if (std::exchange(checked_rows, old_shape[axis]) != old_shape[axis]) {
    const auto rows = static_cast<std::int64_t>(old_shape[axis]);
    const auto bad =
        std::ranges::find_if(indices, [&](std::int64_t index) { return index < -1 || index >= rows; });
    if (bad != indices.end()) {
      fail(where, "expected indices in [-1, {}) for axis {} of the old shape {}, got {} in position {}", rows,
           axis, to_string(old_shape), *bad, bad - indices.begin());
    }
  }
  move_axis(axis, indices);
}

void LeafChange::require_explained(std::string_view where) const {
  if (kept_shape(~named, old_shape) == kept_shape(~named, new_shape)) return;
  fail(where, "expected it to change only on the axes that have a remap, got {} after {}",
       to_string(new_shape), to_string(old_shape));
}

void LeafChange::move_axis(std::size_t axis, const std::vector<std::int64_t>& indices) {
  named |= 1U << axis;
  std::int64_t row = 0;
  if (old_shape[axis] != new_shape[axis] ||
      !std::ranges::all_of(indices, [&](std::int64_t old) { return old == row++; }))
    axes[axis] = axes_of_copies[axis] = &indices;
}

unsigned LeafChange::moved() const {
  unsigned bits = 0;
  for (std::size_t axis = 0; axis < max_rank; ++axis) bits |= axes[axis] != nullptr ? 1U << axis : 0;
  return bits;
}

bool LeafChange::adds_rows() const {
  bool adds = false;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    if (axes[axis] == nullptr) continue;
    adds = adds || std::ranges::count(*axes[axis], -1) > 0;
    for_each_twin(*axes[axis], old_shape[axis], [&](std::size_t, std::size_t) { adds = true; });
  }
  return adds;
}

std::optional<FieldAxes> LeafChange::axes_by_shape(const Shape& old, const Shape& next) const {
  std::optional<FieldAxes> found;
  for (unsigned kept = 0; kept < 1U << old_shape.rank(); ++kept) {
    if (kept_shape(kept, old_shape) != old || kept_shape(kept, new_shape) != next) continue;
    // A vector of a square matrix may run along either axis.
    if (found && kept_axes(found->kept, axes) != kept_axes(kept, axes)) return std::nullopt;
    found = {kept};
  }
  // Otherwise it may start as the parameter does, and go on with axes of its own.
  const auto rank = static_cast<std::size_t>(std::bit_width(moved()));
  if (!found && next.rank() >= rank && std::equal(next.begin(), next.begin() + rank, new_shape.begin()))
    found = {(1U << rank) - 1};
  return found;
}

MovedAxes kept_axes(unsigned kept, const MovedAxes& of_param) {
  MovedAxes axes{};
  for (std::size_t axis = 0, own = 0; axis < max_rank; ++axis) {
    if ((kept >> axis & 1U) != 0) axes[own++] = of_param[axis];
  }
  return axes;
}

void for_each_twin(const std::vector<std::int64_t>& indices, std::size_t old_rows,
                   FunctionRef<void(std::size_t, std::size_t)> visit) {
  std::vector<std::size_t> first(old_rows, SIZE_MAX);
  for (std::size_t row = 0; row < indices.size(); ++row) {
    if (indices[row] < 0) continue;
    std::size_t& earlier = first[static_cast<std::size_t>(indices[row])];
    earlier == SIZE_MAX ? void(earlier = row) : visit(earlier, row);
  }
}

Shape kept_shape(unsigned kept, const Shape& shape) {
  Shape result;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if ((kept >> axis & 1U) != 0) result.push_back(shape[axis]);
  }
  return result;
}

}  // namespace optx::detail
