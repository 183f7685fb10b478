#include <cmath>

#include "optx/chain.hpp"
#include "optx/transforms/factored.hpp"
#include "optx/transforms/muon.hpp"
#include "optx/transforms/normalize.hpp"
#include "optx/transforms/sign.hpp"
#include "optx/wrappers/inject.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

// Shapes and values beyond those of the recordings, against formulas written plainly.

Tree first_update(const GradientTransformation& tx, const Tree& grads) {
  return tx.update(grads, tx.init(grads)).first;
}

/// For each value, the mean of those that differ from it only on `axis`.
Values mean_over(const Values& values, const Shape& shape, std::size_t axis) {
  std::size_t stride = 1;
  for (std::size_t later = axis + 1; later < shape.rank(); ++later) stride *= shape[later];
  const auto first_of = [&](std::size_t i) { return i - i / stride % shape[axis] * stride; };
  Values means(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    means[first_of(i)] += values[i] / static_cast<double>(shape[axis]);
  for (std::size_t i = 0; i < values.size(); ++i) means[i] = means[first_of(i)];
  return means;
}

TEST_CASE("the factored second moment on leaves larger than the cache's share") {
  struct Case {
    Shape shape;
    std::size_t longest;
    std::size_t second;
  };
  const Case cases[] = {{{131, 129}, 0, 1},     {{129, 131}, 1, 0},        {{33, 33, 3, 3}, 1, 0},
                        {{3, 3, 41, 33}, 2, 3}, {{2, 37, 3, 67, 2}, 3, 1}, {{16, 4100}, 1, 0}};
  for (const auto& [shape, longest, second] : cases) {
    CAPTURE(shape);
    const Tree grads = uniform(shape, 1);
    Values expected = flat(grads);
    Values squares = expected;
    for (double& value : squares) value *= value;
    const Values rows = mean_over(squares, shape, longest);
    const Values columns = mean_over(squares, shape, second);
    const Values both = mean_over(rows, shape, second);
    for (std::size_t i = 0; i < expected.size(); ++i)
      expected[i] /= std::sqrt(rows[i] * columns[i] / both[i]);
    const auto tx = scale_by_factored_rms({.min_dim_size_to_factor = 16});
    CHECK(allclose(first_update(tx, grads), array(shape, expected, DType::f64), 1e-5, 0));
  }
}

TEST_CASE("a step offset beyond the count holds the decay at 0") {
  check_values(vec(scalar_updates(scale_by_factored_rms({.step_offset = 5}), 0, {2, -3})), {1, -1});
}

TEST_CASE("smooth Lion is tanh") {
  Values x{0, 1e-30, 1e30};
  for (int i = -100; i <= 100; ++i) x.push_back(i / 4.0);
  Values expected = x;
  for (double& value : expected) value = std::tanh(value);
  const auto tx = scale_by_lion({.b1 = 0, .mode = "smooth"});
  CHECK(allclose(first_update(tx, vec(x, DType::f64)), vec(expected, DType::f64), 1e-13, 0));
  CHECK(allclose(first_update(tx, vec(x)), vec(expected, DType::f64), 1e-6, 0));
}

TEST_CASE("centralize keeps row-sparse updates sparse") {
  const auto tx = centralize();
  const Tree updates = tx.update(rows_of({2}, array({1, 2}, {1, 5}), 3), EmptyState{}).first;
  CHECK(updates.kind() == TreeKind::row_sparse);
  check_values(updates, {0, 0, 0, 0, -2, 2});
}

TEST_CASE("Muon's iteration converges to an orthogonal matrix") {
  const char* preconditioning = GENERATE("frobenius", "spectral", "aol", "schatten");
  const auto tx =
      scale_by_muon({.ns_coeffs = {1.5, -0.5, 0}, .ns_steps = 30, .preconditioning = preconditioning});
  constexpr std::size_t kRows = 37;
  constexpr std::size_t kColumns = 19;
  const Values q = flat(first_update(tx, uniform({kRows, kColumns}, 1, DType::f64)));
  double worst = 0;
  for (std::size_t i = 0; i < kColumns; ++i) {
    for (std::size_t j = 0; j < kColumns; ++j) {
      double product = i == j ? -1 : 0;
      for (std::size_t row = 0; row < kRows; ++row) product += q[row * kColumns + i] * q[row * kColumns + j];
      worst += std::abs(product);
    }
  }
  CHECK(worst < 1e-10);
}

TEST_CASE("Muon's spectral norm needs no gap between singular values") {
  const auto tx = scale_by_muon({.ns_coeffs = {1, 0, 0}, .eps = 0, .preconditioning = "spectral"});
  const Values diagonal{3, 0, 0, 0, -3, 0, 0, 0, 1.5};
  check_values(first_update(tx, array({3, 3}, diagonal, DType::f64)), {1, 0, 0, 0, -1, 0, 0, 0, 0.5}, 1e-12);
  check_values(first_update(tx, array({3, 3}, diagonal)), {1, 0, 0, 0, -1, 0, 0, 0, 0.5});
}

TEST_CASE("Muon treats stacked layers as it does separate ones") {
  const Tree layers = Tree::list({uniform({9, 4}, 1), scale(uniform({9, 4}, 2), 100)});
  const auto direction = [](const MuonDimensionNumbers& numbers) {
    // The rebuilding wrapper drops each transformation before its leaves are finished.
    return inject_hyperparams(
        [=](const Hyperparams&) {
          return chain(scale_by_muon({.weight_dimension_numbers = numbers}), scale_by_shape({numbers}));
        },
        {});
  };
  check_values(first_update(direction({{2}, {1}}), array({2, 9, 4}, flat(layers))),
               flat(first_update(direction({{1}, {0}}), layers)), 1e-5);
}

}  // namespace
}  // namespace optx::test
