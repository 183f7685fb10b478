#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "transforms/gemm.hpp"

namespace optx::detail {

struct NewtonSchulz {
  enum class Preconditioning : std::uint8_t { frobenius, spectral, aol, schatten };

  /// The last row serves any further steps.
  std::span<const std::array<double, 3>> coefficients;
  std::size_t steps;
  Preconditioning preconditioning;
  double eps;
};

/// The values of scratch that `orthogonalize` needs.
inline std::size_t newton_schulz_scratch(std::size_t rows, std::size_t columns) {
  return rows * (columns + 2 * rows);
}

/// Pushes the singular values of `x` towards 1. It is not empty, and has no more rows than columns.
template <class T>
void orthogonalize(MatrixSpan<T> x, const NewtonSchulz& settings, T* scratch);

}  // namespace optx::detail
