#pragma once

#include <cstddef>

namespace optx::detail {

/// A row-major matrix in memory that someone else keeps.
template <class T>
struct MatrixSpan {
  T* data;
  std::size_t rows;
  std::size_t columns;

  std::size_t size() const { return rows * columns; }
  T* begin() const { return data; }
  T* end() const { return data + size(); }
};

/// c = alpha a b + beta c, or with b transposed. `c` is not read if beta is 0, and overlaps neither input.
template <class T>
void gemm(T alpha, MatrixSpan<T> a, MatrixSpan<T> b, bool transpose_b, T beta, MatrixSpan<T> c);

}  // namespace optx::detail
