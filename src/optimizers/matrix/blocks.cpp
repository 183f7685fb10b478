#include "optimizers/matrix/blocks.hpp"

#include <algorithm>
#include <span>

namespace optx::detail {
namespace {

Shape merged(const Shape& leaf, WeightLayout layout, std::size_t side) {
  std::array<std::size_t, max_rank> memory{1};
  const auto end = std::remove_copy(leaf.begin(), leaf.end(), memory.begin(), 1);
  std::span<std::size_t> extents(memory.begin(), std::max(end, memory.begin() + 1));
  // A kernel's height and width are joined first, wherever they lie.
  const bool backwards = layout != WeightLayout::outputs_last;
  if (backwards) std::reverse(extents.begin(), extents.end());
  for (std::size_t axis = 0; extents.size() > 2 && axis + 1 < extents.size();) {
    if (extents[axis] * extents[axis + 1] > side) {
      ++axis;
      continue;
    }
    extents[axis + 1] *= extents[axis];
    const std::span<std::size_t> rest = extents.subspan(axis);
    std::shift_left(rest.begin(), rest.end(), 1);
    extents = extents.first(extents.size() - 1);
  }
  if (backwards) std::reverse(extents.begin(), extents.end());
  return Shape::from(extents);
}

}  // namespace

Blocks::Blocks(const Shape& leaf, WeightLayout layout, std::size_t side)
    : merged_(merged(leaf, layout, side)), side_(side) {}

std::size_t Blocks::count() const {
  std::size_t count = 1;
  for (std::size_t axis = 0; axis < merged_.rank(); ++axis) count *= runs(axis);
  return count;
}

std::size_t Blocks::factor_values() const {
  std::size_t total = 0;
  for (std::size_t axis = 0; axis < merged_.rank() && count() > 0; ++axis) {
    const std::size_t rest = merged_[axis] % side_;
    total += count() / runs(axis) * ((merged_[axis] - rest) * side_ + rest * rest);
  }
  return total;
}

Shape Blocks::largest() const {
  Shape shape;
  for (const std::size_t extent : merged_) shape.push_back(std::min(extent, side_));
  return shape;
}

void Blocks::for_each(std::size_t first, std::size_t step, FunctionRef<void(const Block&)> visit) const {
  std::size_t factors = 0;
  for (std::size_t number = 0, all = count(); number < all; ++number) {
    Block block{{}, 0, factors};
    for (std::size_t axis = 0, later = all; axis < merged_.rank(); ++axis) {
      later /= runs(axis);
      const std::size_t from = number / later % runs(axis) * side_;
      block.shape.push_back(std::min(side_, merged_[axis] - from));
      block.start = block.start * merged_[axis] + from;
      factors += block.shape[axis] * block.shape[axis];
    }
    if (number % step == first) visit(block);
  }
}

}  // namespace optx::detail
