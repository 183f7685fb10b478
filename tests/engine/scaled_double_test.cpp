#include <cmath>
#include <limits>
#include <optx/detail/scaled_double.hpp>
#include <random>

#include "support/catch.hpp"

namespace optx::detail {
namespace {

double plain(ScaledDouble x) { return static_cast<double>(x); }

TEST_CASE("a scaled double rounds as a double does, far beyond a double's range") {
  std::mt19937_64 random(7);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::uniform_real_distribution<double> mantissa(-1, 1);
  std::uniform_int_distribution<int> small(-60, 60);
  std::uniform_int_distribution<int> large(-1000, 1000);
  for (int i = 0; i < 2000; ++i) {
    const double a = std::ldexp(mantissa(random), small(random));
    const double b = std::ldexp(mantissa(random), small(random));
    // A power of two changes no rounding.
    const ScaledDouble root = std::ldexp(1.0, large(random));
    const ScaledDouble unit = root * root;
    CAPTURE(a, b, plain(root));
    REQUIRE(plain((a * unit + b * unit) / unit) == a + b);
    REQUIRE(plain((a * unit - b * unit) / unit) == a - b);
    REQUIRE(plain((a * root) * (b * root) / unit) == a * b);
    REQUIRE(plain((a * unit) / (b * unit)) == a / b);
    REQUIRE(plain(wide::sqrt(wide::abs(a * unit)) / root) == std::sqrt(std::abs(a)));
    REQUIRE((a * unit < b * unit) == (a < b));
    REQUIRE(wide::log(unit * 3) == Approx(2 * std::log(plain(root)) + std::log(3)).epsilon(1e-12));
  }
}

TEST_CASE("a scaled double keeps zeros, infinities and NaN") {
  const double infinity = std::numeric_limits<double>::infinity();
  const ScaledDouble huge = ScaledDouble(1e300) * 1e300;
  const ScaledDouble tiny = 1 / huge;
  CHECK(wide::isfinite(huge));
  CHECK(plain(huge) == infinity);
  CHECK(plain(tiny) == 0);
  CHECK((tiny > 0 && -tiny < 0 && huge < infinity && tiny < 1 && 1 < huge));
  CHECK((0 + tiny == tiny && tiny + 0 == tiny && huge + tiny == huge && huge * 0 == 0));
  CHECK(wide::isinf(huge + infinity));
  CHECK(wide::isnan(huge + std::nan("")));
  CHECK_FALSE((huge <= std::nan("") || huge >= std::nan("")));
}

}  // namespace
}  // namespace optx::detail
