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

/// V diag(w^(-1 / degree)) V'.
template <class T>
bool inverse_root(MatrixInput<T> symmetric, const InverseRoot& how, Matrix<T> root, std::size_t threads);

/// The first singular vectors on the longer side, or on the left of a square, as the columns of `vectors`.
template <class T>
bool singular_vectors(MatrixInput<T> matrix, Matrix<T> vectors);

}  // namespace optx::detail
