// One array: owned (Tensor), borrowed to read (TensorView) or borrowed to write (TensorRef).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "optx/device.hpp"
#include "optx/dtype.hpp"
#include "optx/shape.hpp"

namespace optx {

/// For each axis, the distance between neighbours, counted in values.
using Strides = std::array<std::ptrdiff_t, max_rank>;

/// Which axes of a layer's weights are its inputs, for the stages that are not told by an option.
enum class WeightLayout : std::uint8_t {
  outputs_last,   ///< optax's: [in, out] and [height, width, in, out].
  outputs_first,  ///< PyTorch's: [out, in] and [out, in, height, width].
  inputs_first,   ///< PyTorch's transposed convolutions: [in, out, height, width].
  table,          ///< An embedding: [tokens, out]. `muon` leaves it to AdamW.
  other,          ///< As outputs_first, but not one layer's matrix or kernel. `muon` leaves it to AdamW.
};

namespace detail {
struct TensorNotes;

std::size_t quantized_bytes(DType dtype, const Shape& shape);

inline std::size_t bytes_of(DType dtype, const Shape& shape) {
  return is_quantized(dtype) ? quantized_bytes(dtype, shape) : shape.count() * size_of(dtype);
}
}  // namespace detail

/// Read-only memory with a dtype, a shape and strides.
class TensorView {
 public:
  TensorView() : TensorView(nullptr, DType::f32, {0}) {}
  /// Row-major memory without gaps.
  TensorView(const void* data, DType dtype, const Shape& shape);
  TensorView(const void* data, DType dtype, const Shape& shape, const Strides& strides);

  /// The first value. Memory that is not the CPU's is refused, as by all functions that give values.
  const void* data() const {
    if (!device_.is_cpu()) refuse_device("data");
    return data_;
  }
  /// Where the first value lies, on any device.
  const void* address() const { return data_; }
  /// Where the memory lies; by default the CPU. A copy of the values is made on the same device.
  Device device() const { return device_; }
  void set_device(Device device) { device_ = device; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  std::size_t size() const { return shape_.count(); }
  std::size_t bytes() const { return detail::bytes_of(dtype_, shape_); }
  /// True if the values lie in row-major order without gaps.
  bool is_contiguous() const { return contiguous_; }
  /// By default outputs_last. The layout belongs to the view: a copy of the values does not keep it.
  WeightLayout layout() const { return layout_; }
  void set_layout(WeightLayout layout) { layout_ = layout; }

  /// The memory itself, which must be contiguous and hold values of type T.
  template <Element T>
  std::span<const T> values() const {
    require_span_of(dtype_of<T>());
    return {static_cast<const T*>(data_), size()};
  }

  /// A copy of the values as doubles, in row-major order.
  std::vector<double> to_vector() const;
  /// The only value, as a double.
  double item() const;

 private:
  friend struct detail::TensorNotes;

  void require_span_of(DType dtype) const;
  [[noreturn]] void refuse_device(const char* function) const;

  const void* data_;
  DType dtype_;
  bool contiguous_ = true;
  bool untouched_ = false;
  WeightLayout layout_ = WeightLayout::outputs_last;
  Device device_;
  Shape shape_;
  Strides strides_{};
  std::uint64_t rounding_seed_ = 0;
};

/// Writable memory with a dtype, a shape and strides.
class TensorRef : public TensorView {
 public:
  TensorRef() = default;
  TensorRef(void* data, DType dtype, const Shape& shape) : TensorView(data, dtype, shape) {}
  TensorRef(void* data, DType dtype, const Shape& shape, const Strides& strides)
      : TensorView(data, dtype, shape, strides) {}

  void* data() const { return const_cast<void*>(TensorView::data()); }
  void* address() const { return const_cast<void*>(TensorView::address()); }

  template <Element T>
  std::span<T> values() const {
    return {const_cast<T*>(TensorView::values<T>().data()), size()};
  }

  /// Copies values of the same shape, from any device, into this memory, converting them to its dtype.
  void copy_from(const TensorView& source) const;
};

namespace detail {

template <class E>
concept XExpression = requires(const E& expression) {
  typename E::expression_tag;
  expression.shape();
  expression.cbegin();
} && Element<std::remove_cv_t<typename E::value_type>>;

/// An xtensor container, adaptor or strided view: an expression with memory of its own.
template <class E>
concept XMemory = XExpression<E> && requires(const E& array) {
  array.data() + array.data_offset();
  array.strides();
};

template <class E>
concept XOwner =
    XMemory<E> && requires { typename E::temporary_type; } && std::is_same_v<E, typename E::temporary_type>;

template <XMemory E>
TensorView view_of(const E& array) {
  const Shape shape = Shape::from(array.shape());
  Strides strides{};
  std::copy_n(array.strides().begin(), shape.rank(), strides.begin());
  return {array.data() + array.data_offset(), dtype_of<std::remove_cv_t<typename E::value_type>>(), shape,
          strides};
}

}  // namespace detail

/// An array that owns its row-major memory. A copy is independent.
class Tensor {
 public:
  Tensor() = default;

  /// A scalar.
  template <Element T>
  Tensor(T value) : Tensor(TensorView(&value, dtype_of<T>(), {})) {}

  /// A vector.
  template <Element T>
  Tensor(const std::vector<T>& values) : Tensor(Shape{values.size()}, values) {}

  /// From values in row-major order.
  template <Element T>
  Tensor(const Shape& shape, const std::vector<T>& values)
      : Tensor(sized(dtype_of<T>(), shape, values.size())) {
    std::copy(values.begin(), values.end(), static_cast<T*>(data()));
  }

  /// Evaluates an xtensor expression. A row-major container that is moved in keeps its memory.
  template <class E, class Plain = std::remove_cvref_t<E>,
            class = std::enable_if_t<detail::XExpression<Plain>>>
  Tensor(E&& expression) {
    using T = std::remove_cv_t<typename Plain::value_type>;
    if constexpr (detail::XOwner<Plain> && std::is_same_v<E, Plain>) {
      const auto owner = std::make_shared<Plain>(std::forward<E>(expression));
      const TensorView view = detail::view_of(*owner);
      *this = view.is_contiguous() ? adopt({owner, owner->data()}, view.dtype(), view.shape()) : Tensor(view);
    } else if constexpr (detail::XMemory<Plain>) {
      *this = Tensor(detail::view_of(expression));
    } else {
      *this = uninitialized(dtype_of<T>(), Shape::from(expression.shape()));
      std::copy_n(expression.cbegin(), size(), static_cast<T*>(data()));
    }
  }

  /// Copies borrowed memory.
  explicit Tensor(const TensorView& source) : Tensor(source, source.dtype()) {}
  /// Copies and converts. A float becomes an integer by truncation and saturation, and NaN becomes 0.
  Tensor(const TensorView& source, DType dtype);

  static Tensor zeros(DType dtype, const Shape& shape, Device device = {});
  static Tensor full(DType dtype, const Shape& shape, double value, Device device = {});
  /// A tensor whose values must be written before they are read.
  static Tensor uninitialized(DType dtype, const Shape& shape, Device device = {});
  /// Takes over row-major memory, which nothing else may write afterwards.
  static Tensor adopt(std::shared_ptr<void> memory, DType dtype, const Shape& shape, Device device = {});

  Tensor(const Tensor& other) : Tensor(other.view()) {}
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(Tensor other) noexcept;
  ~Tensor() = default;

  const TensorView& view() const { return memory_; }
  const TensorRef& ref() { return memory_; }
  operator const TensorView&() const { return memory_; }

  void* data() { return memory_.data(); }
  const void* data() const { return memory_.data(); }
  void* address() { return memory_.address(); }
  const void* address() const { return memory_.address(); }
  Device device() const { return memory_.device(); }
  DType dtype() const { return memory_.dtype(); }
  const Shape& shape() const { return memory_.shape(); }
  std::size_t size() const { return memory_.size(); }
  std::size_t bytes() const { return memory_.bytes(); }
  std::vector<double> to_vector() const { return memory_.to_vector(); }
  double item() const { return memory_.item(); }

  /// The memory itself, which must hold values of type T.
  template <Element T>
  std::span<T> values() {
    return memory_.values<T>();
  }
  template <Element T>
  std::span<const T> values() const {
    return view().values<T>();
  }

 private:
  friend struct detail::TensorNotes;

  static Tensor sized(DType dtype, const Shape& shape, std::size_t count);

  TensorRef memory_;
  std::shared_ptr<void> owner_;
};

}  // namespace optx
