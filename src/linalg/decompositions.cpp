#include "linalg/decompositions.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "engine/arena.hpp"
#include "linalg/blas.hpp"
#include "linalg/products.hpp"

namespace optx::detail {
namespace {

/// The memory is large and seldom needed, so it is not kept between steps as other scratch is.
template <class T>
Matrix<T> by_columns(Arena& arena, std::size_t rows, std::size_t columns) {
  return {arena.array<T>(rows * columns).data(), rows, columns, rows, true};
}

template <class T>
Matrix<T> square_by_columns(Arena& arena, std::size_t side) {
  return by_columns<T>(arena, side, side);
}

/// False for NaN too.
template <class T>
bool all_fit(const double* values, std::size_t count) {
  return std::all_of(values, values + count,
                     [](double value) { return std::abs(value) <= std::numeric_limits<T>::max(); });
}

struct Eigensystem {
  template <class T>
  explicit Eigensystem(Matrix<const T> symmetric)
      : vectors(square_by_columns<double>(arena, symmetric.rows)),
        values(arena.array<double>(symmetric.rows)) {
    for_each_entry(symmetric.rows, symmetric.rows,
                   [&](std::size_t i, std::size_t j) { vectors(i, j) = i < j ? 0 : symmetric(i, j); });
    found = all_fit<double>(vectors.data, vectors.size()) && blas::syevd(vectors, values) &&
            all_fit<double>(vectors.data, vectors.size()) && all_fit<double>(values.data(), values.size());
  }

  Arena arena;
  Matrix<double> vectors;
  std::span<double> values;
  bool found;
};

/// The factor, 1 or -1, for a unit column that is to replace `old`.
template <class T>
double sign_beside(Matrix<const double> column, Matrix<const T> old) {
  double agreement = 0;
  double largest = 0;
  for (std::size_t i = 0; i < column.rows; ++i) {
    agreement += column(i, 0) * old(i, 0);
    largest = std::max(largest, std::abs(column(i, 0)));
  }
  if (std::abs(agreement) > 1e-5) return std::copysign(1.0, agreement);
  std::size_t first = 0;
  while (std::abs(column(first, 0)) < largest / 2) ++first;
  return std::copysign(1.0, column(first, 0));
}

}  // namespace

template <class T>
bool eigenvectors(MatrixInput<T> symmetric, Matrix<T> basis) {
  const Eigensystem system(symmetric);
  if (!system.found) return false;
  for_each_entry(basis.rows, basis.rows, [&](std::size_t i, std::size_t j) {
    basis(i, j) = static_cast<T>(system.vectors(i, basis.rows - 1 - j));
  });
  return true;
}

template <class T>
bool refine_eigenvectors(Matrix<T> symmetric, Matrix<T> basis, std::span<std::size_t> order,
                         std::size_t threads) {
  const std::size_t side = basis.rows;
  Arena arena;
  const Matrix<T> product = square_by_columns<T>(arena, side);
  mirror_lower(symmetric);
  multiply(symmetric, basis, product, threads);

  const std::span<double> estimates = arena.array<double>(side);
  std::fill(estimates.begin(), estimates.end(), 0);
  for_each_entry(side, side, [&](std::size_t i, std::size_t j) {
    estimates[j] += static_cast<double>(basis(i, j)) * product(i, j);
  });
  if (!all_fit<double>(estimates.data(), side)) return false;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return estimates[a] > estimates[b]; });

  const Matrix<double> sorted = square_by_columns<double>(arena, side);
  for (std::size_t j = 0; j < side; ++j) std::copy_n(&product(0, order[j]), side, &sorted(0, j));
  if (!blas::geqrf_orgqr(sorted) || !all_fit<T>(sorted.data, sorted.size())) return false;
  copy_matrix(sorted, basis);
  return true;
}

template <class T>
bool inverse_root(MatrixInput<T> symmetric, const InverseRoot& how, Matrix<T> root, std::size_t threads) {
  Eigensystem system(symmetric);
  if (!system.found) return false;
  const std::span<double> diagonal = system.arena.array<double>(root.rows);
  for (std::size_t i = 0; i < root.rows; ++i) diagonal[i] = symmetric(i, i);
  // With half the power on each side, the product is one that BLAS knows to be symmetric.
  const double least = std::min(system.values.front(), 0.0);
  for (std::size_t j = 0; j < root.rows; ++j) {
    // The root of an eigenvalue that is only rounding would outweigh all the true ones.
    double noise = std::numeric_limits<double>::epsilon() * system.values.back();
    for (std::size_t i = 0; i < root.rows; ++i)
      noise += std::numeric_limits<T>::epsilon() * diagonal[i] * system.vectors(i, j) * system.vectors(i, j);
    const double value = std::max((system.values[j] - least) * how.factor + how.eps, noise * how.factor);
    const double power = std::pow(value, -0.5 / how.degree);
    for (std::size_t i = 0; i < root.rows; ++i) system.vectors(i, j) *= power;
  }
  const Matrix<double> product = square_by_columns<double>(system.arena, root.rows);
  multiply_symmetric(system.vectors, system.vectors.transposed(), product, threads);
  if (!all_fit<T>(product.data, product.size())) return false;
  copy_matrix(product.transposed(), root);
  return true;
}

template <class T>
bool singular_vectors(MatrixInput<T> matrix, Matrix<T> vectors) {
  const std::size_t side = std::min(matrix.rows, matrix.columns);
  Arena arena;
  const Matrix<double> copy = by_columns<double>(arena, matrix.rows, matrix.columns);
  const Matrix<double> left = by_columns<double>(arena, matrix.rows, side);
  const Matrix<double> right = by_columns<double>(arena, side, matrix.columns);
  copy_matrix(matrix, copy);
  const Matrix<double> longer = side == matrix.columns ? left : right.transposed();
  if (!all_fit<double>(copy.data, copy.size()) || !blas::gesdd(copy, left, right) ||
      !all_fit<T>(longer.data, longer.size()))
    return false;
  for (std::size_t j = 0; j < vectors.columns; ++j) {
    const double sign =
        sign_beside<T>(longer.block(0, j, vectors.rows, 1), vectors.block(0, j, vectors.rows, 1));
    for (std::size_t i = 0; i < vectors.rows; ++i) longer(i, j) *= sign;
  }
  copy_matrix(longer.block(0, 0, vectors.rows, vectors.columns), vectors);
  return true;
}

template bool singular_vectors(MatrixInput<float>, Matrix<float>);
template bool singular_vectors(MatrixInput<double>, Matrix<double>);
template bool eigenvectors(MatrixInput<float>, Matrix<float>);
template bool eigenvectors(MatrixInput<double>, Matrix<double>);
template bool refine_eigenvectors(Matrix<float>, Matrix<float>, std::span<std::size_t>, std::size_t);
template bool refine_eigenvectors(Matrix<double>, Matrix<double>, std::span<std::size_t>, std::size_t);
template bool inverse_root(MatrixInput<float>, const InverseRoot&, Matrix<float>, std::size_t);
template bool inverse_root(MatrixInput<double>, const InverseRoot&, Matrix<double>, std::size_t);

}  // namespace optx::detail
