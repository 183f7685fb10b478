// How Shampoo cuts a leaf into blocks.
#pragma once

#include <array>

#include "optx/detail/function_ref.hpp"
#include "optx/tensor.hpp"

namespace optx::detail {

struct Block {
  Shape shape;
  /// The position of its first value in the leaf.
  std::size_t start;
  /// That of its first factor among the leaf's.
  std::size_t first_factor;
};

class Blocks {
 public:
  Blocks(const Shape& leaf, WeightLayout layout, std::size_t side);

  std::size_t count() const;
  /// The values in all the blocks' factors, of which each has a square one for each axis.
  std::size_t factor_values() const;
  /// The shape of the first block, than which none is larger.
  Shape largest() const;

  /// Visits the blocks `first`, `first + step`, and so on.
  void for_each(std::size_t first, std::size_t step, FunctionRef<void(const Block&)> visit) const;

  /// Calls `visit(position in the leaf, position in the block, length)` for each row along the last axis.
  template <class Visit>
  void for_each_row(const Block& block, Visit visit) const {
    const std::size_t last = merged_.rank() - 1;
    for (std::size_t row = 0; row * block.shape[last] < block.shape.count(); ++row) {
      std::size_t position = block.start;
      for (std::size_t axis = last, rest = row, stride = merged_[last]; axis-- > 0; stride *= merged_[axis]) {
        position += rest % block.shape[axis] * stride;
        rest /= block.shape[axis];
      }
      visit(position, row * block.shape[last], block.shape[last]);
    }
  }

 private:
  std::size_t runs(std::size_t axis) const { return (merged_[axis] + side_ - 1) / side_; }

  Shape merged_;
  std::size_t side_;
};

}  // namespace optx::detail
