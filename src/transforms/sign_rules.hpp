#pragma once

#include "stages/rules.hpp"

namespace optx::detail {

/// Lambert's continued fraction at x / 32, then five doublings of the angle. Good to about 14 digits.
template <class V>
OPTX_ANYWHERE V hyperbolic_tangent(V x) {
  constexpr double kUnit = 1.0 / 135135;
  const V y = limited(x, 20) * (1.0 / 32);
  const V y2 = y * y;
  V above = y * (1.0 + y2 * (17325 * kUnit + y2 * (378 * kUnit + y2 * kUnit)));
  V below = 1.0 + y2 * (62370 * kUnit + y2 * (3150 * kUnit + y2 * (28 * kUnit)));
  for (int doubling = 0; doubling < 5; ++doubling) {
    const V product = above * below;
    below = fma(above, above, below * below);
    above = product + product;
  }
  return limited(above / below, 1);
}

struct SignRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_ANYWHERE V operator()(V g) const {
    return sign(g);
  }
};

struct LionRule {
  enum class Mode : unsigned char { hard, smooth, refined };
  double b1;
  double b2;
  double smooth_beta;
  Mode mode;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu) const {
    const V x = moving_average(mu, g, b1);
    mu = moving_average(mu, g, b2);
    if (mode == Mode::hard) return sign(x);
    return mode == Mode::smooth ? hyperbolic_tangent(x * smooth_beta) : limited(x, 1);
  }
};

struct RpropRule {
  double eta_minus;
  double eta_plus;
  double min_step;
  double max_step;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& step, V& previous) const {
    const V direction = sign(g);
    // The product with g itself could underflow and hide a flip.
    const V agreement = direction * previous;
    const auto flipped = agreement < 0.0;
    const V changed = min(max(step * where(flipped, V(eta_minus), V(eta_plus)), V(min_step)), V(max_step));
    step = where(agreement == 0.0, step, changed);
    return previous = where(flipped, V(0.0), step * direction);
  }
};

}  // namespace optx::detail
