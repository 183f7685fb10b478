#include "optx/tensor.hpp"

#include "support/fail.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tensor/memory.hpp"

namespace optx {

using detail::fail;

TensorView::TensorView(const void* data, DType dtype, const Shape& shape)
    : data_(data), dtype_(dtype), shape_(shape) {
  if (dtype > detail::kLastDType)
    fail("TensorView", "expected a DType, got the number {}", static_cast<int>(dtype));
  if (data == nullptr && size() > 0)
    fail("TensorView", "expected memory for shape {}, got a null pointer", to_string(shape));
  std::ptrdiff_t stride = 1;
  for (std::size_t axis = shape.rank(); axis-- > 0;) {
    strides_[axis] = stride;
    stride *= static_cast<std::ptrdiff_t>(shape[axis]);
  }
}

TensorView::TensorView(const void* data, DType dtype, const Shape& shape, const Strides& strides)
    : TensorView(data, dtype, shape) {
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if (size() == 0 || shape[axis] == 1 || strides[axis] == strides_[axis]) continue;
    strides_[axis] = strides[axis];
    contiguous_ = false;
  }
  if (!contiguous_ && is_quantized(dtype))
    fail("TensorView", "expected {} values in row-major memory without gaps, got strides", to_string(dtype));
}

void TensorView::refuse_device(const char* function) const {
  fail(function, "expected memory on the CPU, got {}{} on {}; optx::to copies it", to_string(dtype_),
       to_string(shape_), to_string(device_));
}

void TensorView::require_span_of(DType dtype) const {
  if (!device_.is_cpu()) refuse_device("values");
  if (dtype != dtype_)
    fail("values", "asked for {}, but the leaf holds {}", to_string(dtype), to_string(dtype_));
  if (!contiguous_) fail("values", "expected row-major memory without gaps, got strided memory");
}

std::vector<double> TensorView::to_vector() const {
  if (!device_.is_cpu()) refuse_device("to_vector");
  std::vector<double> values(size());
  detail::gather_doubles(*this, 0, size(), values.data());
  return values;
}

double TensorView::item() const {
  if (!device_.is_cpu()) refuse_device("item");
  if (size() != 1) fail("item", "expected one value, got shape {}", to_string(shape_));
  double value = 0;
  detail::gather_doubles(*this, 0, 1, &value);
  return value;
}

void TensorRef::copy_from(const TensorView& source) const {
  if (source.shape() != shape()) {
    fail("copy_from", "expected shape {}, got {}", to_string(shape()), to_string(source.shape()));
  }
  if (!device().is_cpu() || !source.device().is_cpu()) {
    detail::copy_with_devices(source, *this);
  } else if (is_quantized(dtype()) || is_quantized(source.dtype())) {
    detail::copy_quantized(source, *this);
  } else if (is_contiguous() && source.is_contiguous()) {
    detail::convert(source.data(), source.dtype(), data(), dtype(), size());
  } else {
    // Through a copy, since the source may be another arrangement of this very memory.
    detail::scatter(*this, 0, size(), Tensor(source, dtype()).data());
  }
}

Tensor::Tensor(const TensorView& source, DType dtype)
    : Tensor(uninitialized(dtype, source.shape(), source.device())) {
  detail::TensorNotes::seed(*this) = detail::TensorNotes::seed(source);
  if (!device().is_cpu()) {
    detail::driver_of(device()).copy(source, memory_);
  } else if (is_quantized(dtype)) {
    memory_.copy_from(source);
  } else if (dtype == source.dtype()) {
    detail::gather(source, 0, size(), data());
  } else {
    memory_.copy_from(source.is_contiguous() ? source : Tensor(source).view());
  }
}

Tensor::Tensor(Tensor&& other) noexcept
    : memory_(std::exchange(other.memory_, {})), owner_(std::move(other.owner_)) {}

Tensor& Tensor::operator=(Tensor other) noexcept {
  memory_ = other.memory_;
  owner_.swap(other.owner_);
  return *this;
}

Tensor Tensor::zeros(DType dtype, const Shape& shape, Device device) {
  Tensor tensor = uninitialized(dtype, shape, device);
  detail::fill_with_zeros(tensor);
  return tensor;
}

Tensor Tensor::full(DType dtype, const Shape& shape, double value, Device device) {
  if (value == 0) return zeros(dtype, shape, device);
  const Tensor element = detail::copy_on(device, Tensor(Tensor(value), detail::element_dtype(dtype)));
  return {detail::view_within(element, 0, shape, Strides{}), dtype};
}

Tensor Tensor::uninitialized(DType dtype, const Shape& shape, Device device) {
  const std::size_t bytes = TensorView(&dtype, dtype, shape).bytes();
  return adopt(device.is_cpu() ? detail::allocate(bytes) : detail::driver_of(device).allocate(bytes), dtype,
               shape, device);
}

Tensor Tensor::adopt(std::shared_ptr<void> memory, DType dtype, const Shape& shape, Device device) {
  Tensor tensor;
  tensor.memory_ = TensorRef(memory.get(), dtype, shape);
  tensor.memory_.set_device(device);
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::sized(DType dtype, const Shape& shape, std::size_t count) {
  if (count != shape.count())
    fail("Tensor", "expected {} values for shape {}, got {}", shape.count(), to_string(shape), count);
  return uninitialized(dtype, shape);
}

}  // namespace optx
