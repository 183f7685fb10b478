// The decompositions of the matrix optimizers, in f64. A symmetric matrix is given by its lower triangle.
// A function that returns false has met a value that is not finite, or LAPACK has given
// up, and it has left its result as it was.
#pragma once

#include <span>

#include "linalg/matrix.hpp"

namespace optx::detail {

/// The eigenvectors, as columns, with that of the largest eigenvalue first.
template <class T>
bool eigenvectors(MatrixInput<T> symmetric, Matrix<T> basis);

/// One step of orthogonal iteration. The columns of `basis` are sorted by the eigenvalues that they estimate,
/// largest first, and then replaced with the Q of the QR of `symmetric basis`. `order` gets each column's old
/// position. The upper triangle of `symmetric` is filled in.
template <class T>
bool refine_eigenvectors(Matrix<T> symmetric, Matrix<T> basis, std::span<std::size_t> order,
                         std::size_t threads);

struct InverseRoot {
  /// The matrix is multiplied by this first.
  double factor;
  /// Added to the eigenvalues, after they have been raised so that none is negative.
  double eps;
  double degree;
};

/// V diag(w^(-1 / degree)) V'. No w counts as less than the matrix's rounding error along its eigenvector.
template <class T>
bool inverse_root(MatrixInput<T> symmetric, const InverseRoot& how, Matrix<T> root, std::size_t threads);

/// The first singular vectors on the longer side, or on the left of a square, as the columns of `vectors`.
/// Each takes the sign that agrees with the column that it replaces. If the two are orthogonal, its first
/// entry of at least half the largest magnitude is positive.
template <class T>
bool singular_vectors(MatrixInput<T> matrix, Matrix<T> vectors);

// The memory that these take while they run, less what grows only with the side.

/// The memory that `eigenvectors` and `inverse_root` take.
constexpr std::size_t eigensystem_bytes(std::size_t side) { return 3 * sizeof(double) * side * side; }
constexpr std::size_t refinement_bytes(std::size_t side, std::size_t value_bytes) {
  return (sizeof(double) + value_bytes) * side * side;
}
constexpr std::size_t svd_bytes(std::size_t rows, std::size_t columns) {
  const std::size_t side = std::min(rows, columns);
  return sizeof(double) * (2 * rows * columns + 5 * side * side);
}

}  // namespace optx::detail
