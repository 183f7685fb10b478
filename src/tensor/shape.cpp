#include "optx/shape.hpp"

#include <algorithm>
#include <ostream>

#include "support/fail.hpp"

namespace optx {

void Shape::push_back(std::size_t extent) {
  if (rank_ == max_rank) detail::fail("Shape", "expected a rank of at most {}, got more", max_rank);
  // Zero extents are left out, so that no product of some of the extents can overflow either.
  double bound = std::max(static_cast<double>(extent), 1.0);
  for (const std::size_t other : *this) bound *= std::max(static_cast<double>(other), 1.0);
  if (bound >= 0x1p56) {
    detail::fail("Shape", "expected fewer than 2^56 values, got {} times {}", to_string(*this), extent);
  }
  extents_[rank_++] = extent;
  count_ *= extent;
}

Shape Shape::with(std::size_t axis, std::size_t extent) const {
  if (axis >= rank_) detail::fail("Shape", "expected an axis of {}, got {}", to_string(*this), axis);
  Shape shape;
  for (std::size_t i = 0; i < rank_; ++i) shape.push_back(i == axis ? extent : extents_[i]);
  return shape;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::size_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return fmt::format("[{}]", text);
}

std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

}  // namespace optx
