// Stages with loops of their own, against plain ones, on leaves that fill vectors and are shared by threads.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "optx/projections.hpp"
#include "optx/transforms/factored.hpp"
#include "optx/transforms/normalize.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

Shape any_large_shape() {
  return GENERATE(Shape{150'001}, Shape{389, 401}, Shape{131, 129, 3, 3}, Shape{3, 3, 129, 131},
                  Shape{50'001, 3});
}

/// The result of `compute`, which must have the same bits on one thread and on three.
template <class Compute>
Values on_any_threads(Compute compute) {
  const auto on = [&](int threads) {
    const ThreadCount count(threads);
    return Tree(compute());
  };
  const Tree result = on(1);
  CHECK(identical_bits(result, on(3)));
  return flat(result);
}

double distance(const Values& a, const Values& b) {
  REQUIRE(a.size() == b.size());
  double most = 0;
  for (std::size_t i = 0; i < a.size(); ++i) most = max_or_nan(most, std::abs(a[i] - b[i]));
  return most;
}

/// Without momentum, and with one vector of accumulators for each axis.
Values plain_sm3(const Shape& shape, const Values& grads, std::vector<Values>& accumulators) {
  std::vector<Values> next = accumulators;
  Values updates(grads.size());
  for (std::size_t i = 0; i < grads.size(); ++i) {
    double least = HUGE_VAL;
    for (std::size_t axis = shape.rank(), rest = i; axis-- > 0; rest /= shape[axis])
      least = std::min(least, accumulators[axis][rest % shape[axis]]);
    const double sum = least + grads[i] * grads[i];
    for (std::size_t axis = shape.rank(), rest = i; axis-- > 0; rest /= shape[axis])
      next[axis][rest % shape[axis]] = std::max(next[axis][rest % shape[axis]], sum);
    updates[i] = grads[i] / std::sqrt(sum + 1e-8);
  }
  accumulators = next;
  return updates;
}

TEST_CASE("sm3 on a large leaf follows its formula") {
  const Shape shape = any_large_shape();
  const Tree grads[] = {uniform(shape, 1), uniform(shape, 2)};
  std::vector<Values> accumulators;
  for (const std::size_t extent : shape) accumulators.emplace_back(extent, 0.0);
  plain_sm3(shape, flat(grads[0]), accumulators);
  const Values second = on_any_threads([&] {
    const auto tx = scale_by_sm3({.b1 = 0});
    return tx.update(grads[1], tx.update(grads[0], tx.init(grads[0])).second).first;
  });
  CHECK(distance(second, plain_sm3(shape, flat(grads[1]), accumulators)) < 1e-6);
}

TEST_CASE("centralize on a large leaf takes each row's mean from it") {
  const Shape shape = any_large_shape();
  const Tree grads = uniform(shape, 1);
  Values expected = flat(grads);
  const auto width = static_cast<std::ptrdiff_t>(shape.count() / shape[0]);
  for (auto row = expected.begin(); shape.rank() > 1 && row != expected.end(); row += width) {
    const double mean = std::accumulate(row, row + width, 0.0) / static_cast<double>(width);
    std::for_each(row, row + width, [&](double& value) { value -= mean; });
  }
  CHECK(distance(on_any_threads([&] { return centralize().update(grads, {}).first; }), expected) < 1e-6);
}

TEST_CASE("projections of a large tree agree with plain loops") {
  const Tree x = Tree::list({uniform({150'001}, 1, DType::f64), uniform({7, 3}, 2, DType::f64)});
  const Values values = flat(x);
  const auto each = [&](auto function) {
    Values results(values.size());
    std::ranges::transform(values, results.begin(), function);
    return results;
  };
  CHECK(on_any_threads([&] { return projection_box(x, -0.5, 0.25); }) ==
        each([](double value) { return std::clamp(value, -0.5, 0.25); }));

  const double norm = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  CHECK(distance(on_any_threads([&] { return projection_l2_ball(x, 3); }),
                 each([&](double value) { return 3 * value / norm; })) < 1e-13);

  // The threshold of the simplex is the largest of (the sum of the k largest values - scale) / k.
  Values sorted = values;
  std::ranges::sort(sorted, std::greater());
  double threshold = -HUGE_VAL;
  double total = -40;
  for (std::size_t k = 0; k < sorted.size(); ++k)
    threshold = std::max(threshold, (total += sorted[k]) / static_cast<double>(k + 1));
  CHECK(distance(on_any_threads([&] { return projection_simplex(x, 40); }),
                 each([&](double value) { return std::max(value - threshold, 0.0); })) < 1e-13);
}

}  // namespace
}  // namespace optx::test
