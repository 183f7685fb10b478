// What SOAP, Shampoo and GaLore share: square matrices for the axes of an array, and the products with them.
#pragma once

#include <array>
#include <limits>

#include "compose/definition.hpp"
#include "linalg/axes.hpp"
#include "linalg/matrix.hpp"

namespace optx::detail {

/// Refuses a build without LAPACK.
void require_lapack(std::string_view function);
/// Refuses a side that cannot be decomposed. `option` is the one that would limit it.
void require_side(std::string_view function, const std::string& path, std::size_t side,
                  std::string_view option);

/// Refuses a leaf whose matrices need more memory than the process can get. `advice` says how to need less.
void require_memory(std::string_view function, FunctionRef<std::string()> quoted_path, std::size_t bytes,
                    std::string_view advice);

/// What a leaf's preconditioners take.
struct MatrixBytes {
  std::size_t state;
  std::size_t decomposition;
};
/// For an `init`: refuses parameters whose matrices, with the largest decomposition, would not fit.
void require_memory(std::string_view function, const TreeView& params,
                    FunctionRef<MatrixBytes(const TensorView&)> bytes_of, std::string_view advice);

/// A square matrix for each axis of an array. That of an axis which has none is empty.
template <class T>
class AxisMatrices {
 public:
  /// Those of `axes` lie end to end from `data` on.
  AxisMatrices(T* data, const Shape& shape, AxisSet axes) {
    for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
      if (!axes[axis]) continue;
      matrices_[axis] = {data, shape[axis], shape[axis]};
      data += matrices_[axis].size();
    }
  }

  Matrix<T> operator[](std::size_t axis) const { return matrices_[axis]; }

  AxisMatrices transposed() const {
    AxisMatrices result = *this;
    for (Matrix<T>& matrix : result.matrices_) matrix = matrix.transposed();
    return result;
  }

  /// Bases and roots start as zeros, which stand for I, so that `describe` and frozen leaves need no memory
  /// for them.
  void start_as_identity() const {
    for (const Matrix<T>& matrix : matrices_) {
      if (!std::all_of(matrix.data, matrix.data + matrix.columns, std::logical_not())) continue;
      for (std::size_t i = 0; i < matrix.rows; ++i) matrix(i, i) = 1;
    }
  }

 private:
  std::array<Matrix<T>, max_rank> matrices_{};
};

/// The values in the matrices of these axes.
std::size_t values_of_squares(const Shape& shape, AxisSet axes);

/// Products along the axes of row-major arrays that are not empty.
template <class T>
class AxisProducts {
 public:
  /// For arrays of at most `capacity` values.
  AxisProducts(Arena& arena, std::size_t capacity, std::size_t threads)
      : spares_{arena.array<T>(capacity).data(), arena.array<T>(capacity).data()}, threads_(threads) {}

  std::size_t threads() const { return threads_; }
  /// Scratch that every other method overwrites.
  T* spare() const { return spares_[0]; }

  /// factors[i] = decay factors[i] + weight M M' in its lower triangle, where M is x with a row for each
  /// index on axis i.
  void add_grams(const T* x, const Shape& shape, double decay, double weight,
                 const AxisMatrices<T>& factors) const;

  /// Multiplies every fibre along each axis by that axis's matrix. `out` may be `x`.
  void multiply_fibres(const T* x, const Shape& shape, const AxisMatrices<T>& matrices, T* out) const;

 private:
  std::array<T*, 2> spares_;
  std::size_t threads_;
};

/// The gradient, or if its squares could overflow a copy in `room`, shrunk until they cannot. One huge
/// gradient would otherwise leave infinities in the averages for the rest of the run.
template <class T>
const T* with_finite_squares(const T* gradient, std::size_t count, T* room) {
  const WideFloat limit = std::sqrt(std::numeric_limits<T>::max()) / 16;
  const WideFloat norm = norm_of(gradient, count);
  if (norm <= limit || !wide::isfinite(norm)) return gradient;
  scale_values(gradient, count, limit / norm, room);
  return room;
}

/// Counts failed decompositions in a state, from any thread.
class FailureCount {
 public:
  explicit FailureCount(std::int64_t& total) : total_(&total), before_(total) {}

  void count_unless(bool succeeded) const;
  /// Where other processes hold further leaves, runs what is pending and adds their failures.
  void share(const Updates& updates) const;

 private:
  std::int64_t* total_;
  std::int64_t before_;
};

}  // namespace optx::detail
