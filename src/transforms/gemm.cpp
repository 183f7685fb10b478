#include "transforms/gemm.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <type_traits>

#ifdef OPTX_HAS_BLAS
// Fortran passes the length of each string after the other arguments.
template <class T>
using FortranGemm = void(const char*, const char*, const int*, const int*, const int*, const T*, const T*,
                         const int*, const T*, const int*, const T*, T*, const int*, std::size_t,
                         std::size_t);
extern "C" FortranGemm<float> sgemm_;   // NOLINT(readability-identifier-naming)
extern "C" FortranGemm<double> dgemm_;  // NOLINT(readability-identifier-naming)
#endif

namespace optx::detail {

template <class T>
void gemm(T alpha, MatrixSpan<T> a, MatrixSpan<T> b, bool transpose_b, T beta, MatrixSpan<T> c) {
#ifdef OPTX_HAS_BLAS
  if (std::max({c.rows, c.columns, a.columns}) <= std::numeric_limits<int>::max()) {
    // Read by columns, as BLAS does, the same memory holds the transposes: c' = b' a'.
    const int m = static_cast<int>(c.columns);
    const int n = static_cast<int>(c.rows);
    const int k = static_cast<int>(a.columns);
    const auto call = [&](FortranGemm<T>* function) {
      function(transpose_b ? "T" : "N", "N", &m, &n, &k, &alpha, b.data, transpose_b ? &k : &m, a.data, &k,
               &beta, c.data, &m, 1, 1);
    };
    if constexpr (std::is_same_v<T, float>) {
      return call(&sgemm_);
    } else {
      return call(&dgemm_);
    }
  }
#endif
  for (std::size_t i = 0; i < c.rows; ++i) {
    const T* const left = a.data + i * a.columns;
    T* const result = c.data + i * c.columns;
    for (std::size_t j = 0; j < c.columns; ++j) result[j] = beta == 0 ? 0 : beta * result[j];
    for (std::size_t row = 0; row < b.rows; ++row) {
      const T* const right = b.data + row * b.columns;
      if (transpose_b) {
        result[row] += alpha * std::transform_reduce(left, left + a.columns, right, T{});
      } else {
        const T factor = alpha * left[row];
        for (std::size_t j = 0; j < c.columns; ++j) result[j] += factor * right[j];
      }
    }
  }
}

template void gemm(float, MatrixSpan<float>, MatrixSpan<float>, bool, float, MatrixSpan<float>);
template void gemm(double, MatrixSpan<double>, MatrixSpan<double>, bool, double, MatrixSpan<double>);

}  // namespace optx::detail
