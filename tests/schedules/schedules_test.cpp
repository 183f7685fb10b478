// Worked cases and edges. Values recorded from optax and TensorFlow are checked in tests/config.
#include "optx/schedules.hpp"

#include <cmath>
#include <limits>

#include "optx/error.hpp"
#include "support/catch.hpp"

using namespace optx;

namespace {

using Steps = std::vector<std::int64_t>;

void expect(const Schedule& schedule, const Steps& steps, const std::vector<double>& values) {
  REQUIRE(steps.size() == values.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    CAPTURE(steps[i], values[i], schedule(steps[i]));
    CHECK(std::abs(schedule(steps[i]) - values[i]) < 1e-8);
  }
}

template <class Make>
std::string refused_argument(Make make) {
  try {
    make();
  } catch (const ArgumentError& error) {
    return error.argument();
  }
  return "none";
}

const Steps quarters{0, 250, 500, 750, 1000, 1250};

}  // namespace

TEST_CASE("TensorFlow's decays give the worked values") {
  expect(exponential_decay(0.05, 10, 0.96), {5}, {0.0489897949});
  expect(exponential_decay(0.1, 3, 0.96, {.staircase = true}), {1, 2, 100}, {0.1, 0.1, 0.0259986436});
  expect(piecewise_constant({100, 110, 120}, {1, 0.1, 0.01, 0.001}), {-999, 100, 105, 110, 120, 999},
         {1, 1, 0.1, 0.1, 0.01, 0.001});
  expect(piecewise_constant({1, 2, 3}, {0.4, 0.5, 0.6, 0.7}), {0, 1, 2, 3, 4}, {0.4, 0.4, 0.5, 0.6, 0.7});
  expect(piecewise_constant({2, 2}, {1, 2, 3}), {2, 3}, {1, 3});
  expect(polynomial_decay(0.05, 10, {0, 1}), {5}, {0.025});
  expect(polynomial_decay(0.05, 10, {0, 0.5}), {5}, {0.0353553391});
  expect(polynomial_decay(0.05, 10, {0.001, 1}), {5, 10, 15}, {0.0255, 0.001, 0.001});
  expect(polynomial_decay(0.05, 10, {0.001, 0.5}), {5, 10, 15}, {0.0356482323, 0.001, 0.001});
  expect(polynomial_decay(0.05, 10, {0.001, 1, true}), {15}, {0.01325});
  expect(polynomial_decay(0.05, 10, {0.001, 0.5, true}), {15}, {0.0255});
  expect(polynomial_decay(0.001, 10, {.cycle = true}), {0}, {0.001});
  expect(polynomial_decay(0.05, 10, {.power = 0}), {20}, {0.05});
  const Steps ten{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  expect(natural_exp_decay(0.1, 10, 0.96), ten,
         {0.1, 0.0908464016, 0.0825306868, 0.0749761592, 0.0681131427, 0.0618783392, 0.0562142445,
          0.0510686183, 0.0463940021, 0.0421472815, 0.0382892886});
  expect(inverse_time_decay(0.1, 10, 0.96), ten,
         {0.1, 0.0912408759, 0.0838926174, 0.0776397516, 0.0722543353, 0.0675675676, 0.0634517766,
          0.0598086124, 0.056561086, 0.0536480687, 0.0510204082});
  expect(natural_exp_decay(0.1, 10, 0.96, {true}), {0, 1, 9, 10}, {0.1, 0.1, 0.1, 0.0382892886});
  expect(inverse_time_decay(0.1, 10, 0.96, {true}), {0, 1, 9, 10}, {0.1, 0.1, 0.1, 0.0510204082});
}

TEST_CASE("TensorFlow's cosines give the worked values") {
  const double high = 0.853553391, low = 0.146446609;
  expect(cosine_decay(1, 1000), quarters, {1, high, 0.5, low, 0, 0});
  expect(cosine_decay(1, 1000, {0.1}), quarters, {1, 0.868198052, 0.55, 0.231801948, 0.1, 0.1});
  expect(cosine_decay_restarts(1, 1000), quarters, {1, high, 0.5, low, 1, 0.961939766});
  expect(cosine_decay_restarts(1, 1000, {.alpha = 0.1}), quarters,
         {1, 0.868198052, 0.55, 0.231801948, 1, 0.96574579});
  expect(cosine_decay_restarts(1, 1000, {.m_mul = 0.9}), quarters, {1, high, 0.5, low, 0.9, 0.86574579});
  expect(cosine_decay_restarts(1, 1000, {.t_mul = 1}), quarters, {1, high, 0.5, low, 1, high});
  expect(linear_cosine_decay(1, 1000), quarters, {1.001, 0.641165043, 0.251, 0.0376116524, 0.001, 0.001});
  expect(linear_cosine_decay(1, 1000, {5, 0.1, 1e-4}), quarters,
         {1.1001, 0.4251, 0.0001, 0.1751, 0.1001, 0.1001});
}

TEST_CASE("a restart's step belongs to the new period") {
  expect(cosine_decay_restarts(0.1, 10, {3, 0.5, 0}), {1210}, {0.003125});
  expect(cosine_decay_restarts(0.5, 64, {1.5, 0.9, 0.1}), {844, 2059}, {0.3157205, 0.265233605});
  expect(cosine_decay_restarts(0.05, 5, {10, 0.7, 0.2}), {555, 555555}, {0.02372, 0.01470596});
  expect(cosine_decay_restarts(1, 8, {0.5, 1, 0.25}), {8, 12, 16, 99}, {1, 1, 0.25, 0.25});
}

TEST_CASE("the noisy schedule repeats itself and has the stated mean and deviation") {
  const auto check = [](NoisyLinearCosineDecayOptions options, const std::vector<double>& deviations) {
    const Schedule mean = linear_cosine_decay(1, 1000, {options.num_periods, options.alpha, options.beta});
    const int draws = 4000;
    for (std::size_t i = 0; i < quarters.size(); ++i) {
      double sum = 0, squares = 0;
      for (options.seed = 0; options.seed < draws; ++options.seed) {
        const double noise = noisy_linear_cosine_decay(1, 1000, options)(quarters[i]) - mean(quarters[i]);
        sum += noise;
        squares += noise * noise;
      }
      CHECK(std::abs(sum / draws) <= 0.06 * deviations[i] + 1e-12);
      CHECK(std::abs(std::sqrt(squares / draws) - deviations[i]) <= 0.05 * deviations[i] + 1e-12);
    }
  };
  check({}, {1, 0.186776, 0.090472, 0.023707, 0, 0});
  check({0.5, 0.1, 5, 0.1, 1e-4}, {0.707107, 0.268208, 0, 0.253906, 0.500568, 0.500568});
  CHECK(noisy_linear_cosine_decay(1, 10)(3) == noisy_linear_cosine_decay(1, 10)(3));
}

TEST_CASE("phases meet at the right steps and may be empty") {
  expect(warmup_cosine_decay_schedule(0, 1, 4, 12), {3, 4, 5, 8, 12}, {0.75, 1, 0.961939766, 0.5, 0});
  expect(warmup_cosine_decay_schedule(0, 1, 0, 4), {0, 2}, {1, 0.5});
  expect(linear_schedule(1, 0, 4), {4, 6, 8}, {0, 0, 0});
  expect(cosine_decay_schedule(1, 4), {4, 6, 8}, {0, 0, 0});
  expect(cosine_onecycle_schedule(2, 1), {0, 2}, {1, 4e-6});
  expect(linear_onecycle_schedule(10, 1, {.pct_final = 1}), {3, 9, 10}, {1, 1 - 0.9999 * 6 / 7, 1e-4});
  expect(linear_warmup(linear_schedule(1, 0, 8), 4, {0.1}), {0, 2, 4, 6}, {0.1, 0.3, 0.5, 0.25});
  expect(polynomial_warmup(2.0, 4, {2}), {0, 2, 4, 5}, {0, 0.5, 2, 2});
  expect(linear_warmup(2.0, 0), {0}, {2});
  expect(warmup_stable_decay_schedule(0, 1, 2, 3, 4), {1, 2, 5, 6, 9, 10}, {0.5, 1, 1, 0.75, 0, 0});
  expect(warmup_stable_decay_schedule(0, 1, 0, 0, 4, {0.2, "sqrt"}), {0, 1, 4}, {1, 0.6, 0.2});
  expect(warmup_stable_decay_schedule(0, 1, 0, 0, 4, {0, "cosine"}), {1}, {0.853553391});
  expect(warmup_stable_decay_schedule(0, 1, 0, 2, 0), {1, 2}, {1, 0});
}

TEST_CASE("steps are exact past 2^31") {
  const std::int64_t far = std::int64_t{1} << 60, last = std::numeric_limits<std::int64_t>::max();
  expect(piecewise_constant({far}, {1, 2}), {far, far + 1}, {1, 2});
  expect(piecewise_constant_schedule(1, {{{far, 0.5}}}), {far - 1, far}, {1, 0.5});
  expect(exponential_decay(1, far, 0.5, {.staircase = true}), {far - 1, far}, {1, 0.5});
  expect(linear_schedule(1, 0, 4, {far}), {-last, far + 1, last}, {1, 0.75, 0});
  expect(warmup_stable_decay_schedule(0, 1, far, last, last), {last}, {1});
}

TEST_CASE("a bad argument is named") {
  CHECK(refused_argument([] { constant_schedule(NAN); }) == "value");
  CHECK(refused_argument([] { cosine_decay(1, 0); }) == "decay_steps");
  CHECK(refused_argument([] { warmup_cosine_decay_schedule(0, 1, 4, 4); }) == "decay_steps");
  CHECK(refused_argument([] { exponential_decay(1, 4, -1); }) == "decay_rate");
  CHECK(refused_argument([] { piecewise_constant({1}, {1}); }) == "values");
  CHECK(refused_argument([] { piecewise_constant({}, {1}); }) == "boundaries");
  CHECK(refused_argument([] { piecewise_constant({2, 1}, {1, 2, 3}); }) == "boundaries");
  CHECK(refused_argument([] { piecewise_interpolate_schedule("cubic", 1); }) == "interpolate_type");
  CHECK(refused_argument([] { join_schedules({Schedule()}, {}); }) == "schedules");
  CHECK(refused_argument([] { join_schedules({constant_schedule(1)}, {3}); }) == "boundaries");
  CHECK(refused_argument([] { sgdr_schedule({}); }) == "cosine_kwargs");
}
