// Moving runs of values between strided memory and plain buffers, and between dtypes.
#pragma once

#include <cstddef>

#include "optx/tensor.hpp"

namespace optx::detail {

/// Copies the `count` values from row-major position `first` on into `buffer`, in the tensor's own dtype.
void gather(const TensorView& tensor, std::size_t first, std::size_t count, void* buffer);
/// The reverse of gather. The caller vouches that the memory is writable.
void scatter(const TensorView& tensor, std::size_t first, std::size_t count, const void* buffer);

/// The caller vouches that the memory is writable, as a state's is.
inline TensorRef writable(const TensorView& tensor) {
  return {const_cast<void*>(tensor.data()), tensor.dtype(), tensor.shape(), tensor.strides()};
}

/// False for the dtypes whose bytes optx does not interpret.
constexpr bool is_numeric(DType dtype) { return dtype <= DType::u64; }

/// Converts between numeric dtypes, or copies within any one.
void convert(const void* from, DType from_dtype, void* to, DType to_dtype, std::size_t count);

/// gather, then convert to double.
void gather_doubles(const TensorView& tensor, std::size_t first, std::size_t count, double* buffer);

/// The type in which a leaf of this dtype is computed and keeps its state.
constexpr DType arithmetic_dtype(DType dtype) { return dtype == DType::f64 ? DType::f64 : DType::f32; }

}  // namespace optx::detail
