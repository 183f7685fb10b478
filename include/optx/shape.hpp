#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

namespace optx {

/// The highest rank of a leaf.
inline constexpr std::size_t max_rank = 8;

/// The extents of a leaf; none for a scalar. Refuses a rank above `max_rank` and 2^56 values or more.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<std::size_t> extents) : Shape(from(extents)) {}
  Shape(const std::vector<std::size_t>& extents) : Shape(from(extents)) {}

  /// From any range of integers, such as the shape of an xtensor or libtorch array.
  template <class Range>
  static Shape from(const Range& extents) {
    Shape shape;
    for (const auto extent : extents) shape.push_back(static_cast<std::size_t>(extent));
    return shape;
  }

  void push_back(std::size_t extent);
  /// A copy of the shape with another extent on one axis.
  Shape with(std::size_t axis, std::size_t extent) const;

  std::size_t rank() const { return rank_; }
  /// The number of values: the product of the extents.
  std::size_t count() const { return count_; }
  std::size_t operator[](std::size_t axis) const { return extents_.at(axis); }
  const std::size_t* begin() const { return extents_.data(); }
  const std::size_t* end() const { return extents_.data() + rank_; }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (std::size_t axis = 0; axis < a.rank_; ++axis) {
      if (a.extents_[axis] != b.extents_[axis]) return false;
    }
    return true;
  }

 private:
  std::size_t rank_ = 0;
  std::size_t count_ = 1;
  std::array<std::size_t, max_rank> extents_{};
};

/// As in "[2, 3]".
std::string to_string(const Shape& shape);
/// Prints the shape as "[2, 3]".
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace optx
