#include "losses/arrays.hpp"

#include "tensor/devices.hpp"
#include "tensor/elements.hpp"

namespace optx::detail::losses {

TensorView Inputs::any(const char* name, const TreeView& given) const {
  if (given.kind() != TreeKind::tensor)
    fail(function_, "expected {} to be an array, got a tree of kind {}", name, to_string(given.kind()));
  const TensorView array = given.tensor();
  require_cpu(function_, name, array);
  if (!is_numeric(array.dtype()))
    fail(function_, "expected {} to hold numbers, got {}", name, to_string(array.dtype()));
  return array;
}

TensorView Inputs::shaped(const char* name, const TreeView& given, const Shape& shape) const {
  const TensorView array = any(name, given);
  if (array.shape() != shape)
    fail(function_, "expected {} of shape {}, got {}", name, to_string(shape), to_string(array.shape()));
  return array;
}

TensorView Inputs::broadcast(const char* name, const TensorView& given) const {
  const Shape& own = given.shape();
  bool fits = own.rank() <= shape().rank();
  Strides strides{};
  for (std::size_t axis = 0; fits && axis < own.rank(); ++axis) {
    const std::size_t wanted = shape().rank() - own.rank() + axis;
    fits = own[axis] == shape()[wanted] || own[axis] == 1;
    strides[wanted] = own[axis] == 1 ? 0 : given.strides()[axis];
  }
  if (!fits)
    fail(function_, "expected {} that broadcast to shape {}, got {}", name, to_string(shape()),
         to_string(own));
  return {given.data(), given.dtype(), shape(), strides};
}

TensorView Inputs::mask(const std::optional<TreeView>& where) const {
  static constexpr double kTrue = 1;
  return broadcast("flags in 'where'", where ? any("where", *where) : TensorView(&kTrue, DType::f64, {}));
}

std::size_t Inputs::axis(std::int64_t given) const {
  const auto rank = static_cast<std::int64_t>(shape().rank());
  if (given < -rank || given >= rank)
    fail(function_, "expected an axis of shape {}, got {}", to_string(shape()), given);
  return static_cast<std::size_t>(given < 0 ? given + rank : given);
}

void Inputs::require_rank(const char* name, std::size_t rank) const {
  if (shape().rank() != rank)
    fail(function_, "expected {} of rank {}, got shape {}", name, rank, to_string(shape()));
}

Shape without_axis(const Shape& shape, std::size_t axis) {
  Shape rest;
  for (std::size_t each = 0; each < shape.rank(); ++each) {
    if (each != axis) rest.push_back(shape[each]);
  }
  return rest;
}

Lines::Lines(const TensorView& array, std::size_t axis) : values_(array.shape()[axis]), raw_(values_.size()) {
  Shape shape = without_axis(array.shape(), axis);
  shape.push_back(values_.size());
  Strides strides = array.strides();
  const std::span<std::ptrdiff_t> moved = std::span(strides).first(shape.rank()).subspan(axis);
  std::rotate(moved.begin(), moved.begin() + 1, moved.end());
  array_ = {array.data(), array.dtype(), shape, strides};
}

std::span<double> Lines::read(std::size_t line) {
  if (!values_.empty()) gather_doubles(array_, line * values_.size(), values_.size(), values_.data());
  return values_;
}

std::span<double> Lines::blank() {
  std::fill(values_.begin(), values_.end(), 0);
  return values_;
}

void Lines::write(std::size_t line) {
  if (values_.empty()) return;
  convert(values_.data(), DType::f64, raw_.data(), array_.dtype(), values_.size());
  scatter(array_, line * values_.size(), values_.size(), raw_.data());
}

void set_values(Tensor& result, std::size_t first, std::span<const double> values) {
  if (values.empty()) return;
  convert(values.data(), DType::f64, static_cast<char*>(result.data()) + first * size_of(result.dtype()),
          result.dtype(), values.size());
}

double log_softmax(std::span<double> logits) {
  double largest = -kInfinity;
  for (const double logit : logits) largest = logit > largest || std::isnan(logit) ? logit : largest;
  if (largest == -kInfinity) return largest;
  // The largest's own term of 1 is kept apart, or the loss of a confident answer would be lost beside it.
  double others = 0;
  double ties = 0;
  for (double& logit : logits) {
    logit -= largest;
    (logit == 0 ? ties : others) += std::exp(logit);
  }
  const double logarithm = std::log1p(ties - 1 + others);
  for (double& logit : logits) logit -= logarithm;
  return largest + logarithm;
}

}  // namespace optx::detail::losses
