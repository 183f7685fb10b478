#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

namespace optx::detail {

/// A matrix in memory that someone else keeps.
template <class T>
struct Matrix {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  /// The distance between rows, or with `by_columns` between columns.
  std::size_t stride = columns;
  bool by_columns = false;

  T& operator()(std::size_t row, std::size_t column) const {
    return data[by_columns ? column * stride + row : row * stride + column];
  }
  std::size_t size() const { return rows * columns; }
  Matrix transposed() const { return {data, columns, rows, stride, !by_columns}; }
  Matrix block(std::size_t row, std::size_t column, std::size_t height, std::size_t width) const {
    return {&(*this)(row, column), height, width, stride, by_columns};
  }
  /// A matrix of equal shape and layout over the memory `other`.
  Matrix in(T* other) const { return {other, rows, columns, stride, by_columns}; }

  operator Matrix<const T>() const { return {data, rows, columns, stride, by_columns}; }
  bool operator==(const Matrix&) const = default;
};

/// A function's input, which takes T from its other arguments.
template <class T>
using MatrixInput = std::type_identity_t<Matrix<const T>>;

/// Calls `visit(row, column)` for each entry, in patches that suit the cache whatever the layout.
template <class Visit>
void for_each_entry(std::size_t rows, std::size_t columns, Visit visit) {
  constexpr std::size_t kPatch = 16;
  for (std::size_t top = 0; top < rows; top += kPatch) {
    for (std::size_t left = 0; left < columns; left += kPatch) {
      for (std::size_t row = top; row < std::min(rows, top + kPatch); ++row) {
        for (std::size_t column = left; column < std::min(columns, left + kPatch); ++column)
          visit(row, column);
      }
    }
  }
}

/// Converts between types and layouts.
template <class From, class To>
void copy_matrix(Matrix<From> from, Matrix<To> to) {
  for_each_entry(from.rows, from.columns, [&](std::size_t row, std::size_t column) {
    to(row, column) = static_cast<To>(from(row, column));
  });
}

}  // namespace optx::detail
