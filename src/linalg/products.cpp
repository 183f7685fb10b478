#include "linalg/products.hpp"

#include <compare>

#include "linalg/blas.hpp"
#include "parallel/threads.hpp"

namespace optx::detail {
namespace {

/// One side, in runs of about equal length.
class Cuts {
 public:
  Cuts(std::size_t side, std::size_t longest) : side_(side), count_((side + longest - 1) / longest) {}

  std::size_t count() const { return count_; }
  /// At whole vectors, where BLAS's kernels are fastest.
  std::size_t start(std::size_t run) const { return run == count_ ? side_ : side_ * run / count_ / 16 * 16; }
  std::size_t length(std::size_t run) const { return start(run + 1) - start(run); }

 private:
  std::size_t side_;
  std::size_t count_;
};

template <class T>
struct Product {
  Matrix<const T> a;
  Matrix<const T> b;
  Matrix<T> c;

  Product part(std::size_t row, std::size_t column, std::size_t height, std::size_t width) const {
    return {a.block(row, 0, height, a.columns), b.block(0, column, b.rows, width),
            c.block(row, column, height, width)};
  }

  /// Calls `visit(tile, how its row compares with its column)`.
  template <class Visit>
  void for_each_tile(std::size_t threads, Visit visit) const {
    const Cuts rows(c.rows, kProductTile);
    const Cuts columns(c.columns, kProductTile);
    run_tasks(rows.count() * columns.count(), threads, [&](std::size_t task, std::size_t) {
      const std::size_t i = task / columns.count();
      const std::size_t j = task % columns.count();
      visit(part(rows.start(i), columns.start(j), rows.length(i), columns.length(j)), i <=> j);
    });
  }
};

template <class T>
void multiply_on_diagonal(T alpha, const Product<T>& tile, T beta) {
  if (tile.b == tile.a.transposed()) return blas::syrk(alpha, tile.a, beta, tile.c);
  // Few libraries have gemmt, so a staircase of thin products covers the triangle.
  const Cuts steps(tile.c.rows, 64);
  for (std::size_t i = 0; i < steps.count(); ++i) {
    const Product<T> step = tile.part(steps.start(i), 0, steps.length(i), steps.start(i + 1));
    blas::gemm(alpha, step.a, step.b, beta, step.c);
  }
}

}  // namespace

template <class T>
void multiply(MatrixInput<T> a, MatrixInput<T> b, Matrix<T> c, std::size_t threads) {
  Product<T>{a, b, c}.for_each_tile(
      threads, [](const Product<T>& tile, auto) { blas::gemm<T>(1, tile.a, tile.b, 0, tile.c); });
}

template <class T>
void multiply_lower(T alpha, MatrixInput<T> a, MatrixInput<T> b, T beta, Matrix<T> c, std::size_t threads) {
  Product<T>{a, b, c}.for_each_tile(threads, [&](const Product<T>& tile, std::strong_ordering row_to_column) {
    if (std::is_eq(row_to_column)) multiply_on_diagonal(alpha, tile, beta);
    if (std::is_gt(row_to_column)) blas::gemm(alpha, tile.a, tile.b, beta, tile.c);
  });
}

template <class T>
void mirror_lower(Matrix<T> square) {
  constexpr std::size_t kBand = 16;
  for (std::size_t top = 0; top < square.rows; top += kBand) {
    const std::size_t bottom = std::min(square.rows, top + kBand);
    for (std::size_t j = 0; j < bottom; ++j) {
      for (std::size_t i = std::max(top, j + 1); i < bottom; ++i) square(j, i) = square(i, j);
    }
  }
}

template void multiply(MatrixInput<float>, MatrixInput<float>, Matrix<float>, std::size_t);
template void multiply(MatrixInput<double>, MatrixInput<double>, Matrix<double>, std::size_t);
template void multiply_lower(float, MatrixInput<float>, MatrixInput<float>, float, Matrix<float>,
                             std::size_t);
template void multiply_lower(double, MatrixInput<double>, MatrixInput<double>, double, Matrix<double>,
                             std::size_t);
template void mirror_lower(Matrix<float>);
template void mirror_lower(Matrix<double>);

}  // namespace optx::detail
