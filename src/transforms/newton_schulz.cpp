#include "transforms/newton_schulz.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "transforms/axes.hpp"

namespace optx::detail {
namespace {

/// Floor of what the "aol" and "schatten" preconditioners take the root of.
constexpr double kGramFloor = 1e-8;

template <class T>
WiderThan<T> frobenius_norm(MatrixSpan<T> x) {
  WiderThan<T> total = 0;
  for (const WiderThan<T> value : x) total += value * value;
  return std::sqrt(total);
}

template <class T>
void multiply(MatrixSpan<T> x, WiderThan<T> factor) {
  for (T& value : x) value = static_cast<T>(value * factor);
}

/// The largest eigenvalue of `gram`, which is overwritten, as the limit of |gram^n|^(1/n) for n = 1, 2, 4,
/// ... Unlike a power iteration it needs no starting vector and no gap in the spectrum.
template <class T>
WiderThan<T> largest_eigenvalue(MatrixSpan<T> gram, MatrixSpan<T> spare) {
  WiderThan<T> logarithm = 0;
  for (int squarings = 0; squarings < std::numeric_limits<T>::digits + 8; ++squarings) {
    const WiderThan<T> norm = frobenius_norm(gram);
    const WiderThan<T> term = std::ldexp(std::log(norm), -squarings);
    logarithm += term;
    if (squarings > 0 && !(std::abs(term) > std::numeric_limits<T>::epsilon())) break;
    multiply(gram, 1 / norm);
    gemm<T>(1, gram, gram, false, 0, spare);
    std::swap(gram, spare);
  }
  return std::exp(logarithm);
}

template <class T>
void precondition(MatrixSpan<T> x, const NewtonSchulz& settings, MatrixSpan<T> gram, MatrixSpan<T> spare) {
  using Kind = NewtonSchulz::Preconditioning;
  using Wide = WiderThan<T>;
  const Wide norm = frobenius_norm(x);
  if (norm == 0) return;
  if (settings.preconditioning == Kind::frobenius) return multiply(x, 1 / (norm + settings.eps));

  // The products are taken at norm 1, where they cannot overflow, and the norm is put back afterwards.
  multiply(x, 1 / norm);
  gemm<T>(1, x, x, true, 0, gram);
  const auto over_root_of = [&](Wide size) {
    return norm / std::sqrt(std::max<Wide>(size * norm * norm, kGramFloor));
  };
  if (settings.preconditioning == Kind::spectral) {
    multiply(x, norm / (norm * std::sqrt(largest_eigenvalue(gram, spare)) + settings.eps));
  } else if (settings.preconditioning == Kind::schatten) {
    multiply(x, over_root_of(frobenius_norm(gram)));
  } else {
    for (std::size_t row = 0; row < x.rows; ++row) {
      Wide total = 0;
      for (std::size_t i = 0; i < x.rows; ++i) total += std::abs(gram.data[row * x.rows + i]);
      multiply<T>({x.data + row * x.columns, 1, x.columns}, over_root_of(total));
    }
  }
}

}  // namespace

template <class T>
void orthogonalize(MatrixSpan<T> x, const NewtonSchulz& settings, T* scratch) {
  const MatrixSpan<T> previous{scratch, x.rows, x.columns};
  const MatrixSpan<T> gram{previous.end(), x.rows, x.rows};
  const MatrixSpan<T> polynomial{gram.end(), x.rows, x.rows};
  precondition(x, settings, gram, polynomial);
  for (std::size_t step = 0; step < settings.steps; ++step) {
    const auto [a, b, c] = settings.coefficients[std::min(step, settings.coefficients.size() - 1)];
    gemm<T>(1, x, x, true, 0, gram);
    std::copy(gram.begin(), gram.end(), polynomial.data);
    gemm(static_cast<T>(c), gram, gram, false, static_cast<T>(b), polynomial);
    std::copy(x.begin(), x.end(), previous.data);
    gemm<T>(1, polynomial, previous, false, static_cast<T>(a), x);
  }
}

template void orthogonalize(MatrixSpan<float>, const NewtonSchulz&, float*);
template void orthogonalize(MatrixSpan<double>, const NewtonSchulz&, double*);

}  // namespace optx::detail
