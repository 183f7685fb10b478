#include <algorithm>
#include <cmath>
#include <numeric>

#include "optx/chain.hpp"
#include "optx/transforms/noise.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

constexpr std::size_t kCount = 50'001;
/// Five standard errors of a mean of kCount values of variance 1.
const double kMargin = 5 / std::sqrt(double{kCount});

/// The noise of two steps on two leaves.
std::vector<Tree> noise(std::int64_t key, DType dtype = DType::f32) {
  const auto tx = add_noise(4, 2, {.key = key});
  const Tree zeros{{"a", Tensor::zeros(dtype, {kCount})}, {"b", Tensor::zeros(dtype, {kCount})}};
  auto [first, state] = tx.update(zeros, tx.init(zeros));
  return {first, tx.update(zeros, state).first};
}

TEST_CASE("noise is normal, with variance eta / t^gamma") {
  const std::vector<Tree> steps = noise(7, GENERATE(DType::f32, DType::f64));
  for (const auto& [step, deviation] : {std::pair(0, 2.0), std::pair(1, 1.0)}) {
    Values values = flat(steps[step]["a"]);
    std::sort(values.begin(), values.end());
    double distance = 0;
    for (std::size_t i = 0; i < kCount; ++i) {
      const double normal = std::erfc(-values[i] / deviation / std::sqrt(2.0)) / 2;
      distance = max_or_nan(distance, std::abs(normal - (static_cast<double>(i) + 0.5) / kCount));
    }
    // Kolmogorov and Smirnov's test at a level of 0.1%.
    CHECK(distance < 1.95 / std::sqrt(double{kCount}));
    CHECK(norm(steps[step]["a"]) / std::sqrt(double{kCount}) == Approx(deviation).epsilon(kMargin));
  }
}

TEST_CASE("noise is independent between values, leaves, steps and seeds") {
  const std::vector<Tree> steps = noise(7);
  const Values values = flat(steps[1]["a"]);
  const auto correlation = [&](const Values& other) {
    return std::abs(std::inner_product(values.begin(), values.end(), other.begin(), 0.0)) / kCount;
  };
  CHECK(correlation(flat(steps[1]["b"])) < kMargin);
  CHECK(correlation(flat(steps[0]["a"])) < 2 * kMargin);
  CHECK(correlation(flat(noise(8)[1]["a"])) < kMargin);
  for (const int lag : {1, 2, 16, 256, 4096}) {
    Values shifted = values;
    std::rotate(shifted.begin(), shifted.begin() + lag, shifted.end());
    CHECK(correlation(shifted) < kMargin);
  }
}

TEST_CASE("stages with one key draw their own noise, also when one of them is skipped") {
  const Tree zeros = Tensor::zeros(DType::f32, {kCount});
  const auto variance = [&](const GradientTransformation& tx) {
    const Tree moved = train(tx, zeros, {zeros, zeros});
    return dot(moved, moved) / kCount;
  };
  CHECK(variance(chain(add_noise(1, 0), add_noise(1, 0), add_noise(1, 0))) == Approx(6).epsilon(2 * kMargin));
  CHECK(variance(chain(multi_steps(add_noise(1, 0), 2), add_noise(1, 0))) == Approx(3).epsilon(2 * kMargin));
}

TEST_CASE("noise repeats for a seed on any number of threads") {
  const std::vector<Tree> expected = noise(7);
  const ThreadCount threads(GENERATE(1, 3));
  CHECK(identical_bits(noise(7)[1], expected[1]));
}

}  // namespace
}  // namespace optx::test
