#include "linalg/products.hpp"

#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using detail::Matrix;

struct Owned {
  Owned(std::size_t rows, std::size_t columns, bool by_columns, unsigned seed)
      : values(flat(uniform({rows, columns}, seed))),
        matrix{values.data(), rows, columns, by_columns ? rows : columns, by_columns} {}

  Values values;
  Matrix<double> matrix;
};

/// The largest error of alpha a b + beta c in `got`, or in its lower triangle.
double error_of_product(double alpha, Matrix<double> a, Matrix<double> b, double beta, Matrix<double> c,
                        Matrix<double> got, bool lower) {
  double largest = 0;
  for (std::size_t i = 0; i < got.rows; ++i) {
    for (std::size_t j = 0; j < (lower ? i + 1 : got.columns); ++j) {
      double expected = beta * c(i, j);
      for (std::size_t k = 0; k < a.columns; ++k) expected += alpha * a(i, k) * b(k, j);
      largest = max_or_nan(largest, std::abs(got(i, j) - expected));
    }
  }
  return largest;
}

TEST_CASE("tiled products are right in every layout") {
  const unsigned layouts = GENERATE(0, 1, 2, 3, 4, 5, 6, 7);
  const std::size_t side = GENERATE(1, 65, 259);
  const Owned a(side, 3, (layouts & 1U) != 0, 1), b(3, side, (layouts & 2U) != 0, 2);
  const auto result = [&] { return Owned(side, side, (layouts & 4U) != 0, 3); };
  const Owned before = result(), whole = result();
  detail::multiply(a.matrix, b.matrix, whole.matrix, 2);
  CHECK(error_of_product(1, a.matrix, b.matrix, 0, before.matrix, whole.matrix, false) < 1e-14);
  for (const Matrix<double>& right : {b.matrix, a.matrix.transposed()}) {
    const Owned lower = result();
    detail::multiply_lower(2.0, a.matrix, right, 0.5, lower.matrix, 2);
    CHECK(error_of_product(2, a.matrix, right, 0.5, before.matrix, lower.matrix, true) < 1e-14);
  }
  detail::multiply_symmetric(a.matrix, a.matrix.transposed(), whole.matrix, 1);
  CHECK(error_of_product(1, a.matrix, a.matrix.transposed(), 0, before.matrix, whole.matrix, false) < 1e-14);
}

}  // namespace
}  // namespace optx::test
