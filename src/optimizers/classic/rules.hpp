#pragma once

#include "engine/rule.hpp"
#include "optimizers/adam/rules.hpp"
#include "stages/rules.hpp"

namespace optx::detail {

struct RssRule {
  double eps;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& sum) const {
    sum = fma(g, g, sum);
    return where(sum == 0.0, V(0.0), g / sqrt(sum + eps));
  }
};

/// What RmsRule and StddevRule share. `weight` corrects the bias of a moment.
struct RmsSettings {
  double decay;
  double eps_inside;
  double eps_outside;
  double weight;
};

struct RmsRule {
  RmsSettings settings;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& nu) const {
    const auto [decay, eps_inside, eps_outside, weight] = settings;
    nu = moving_average(nu, g * g, decay);
    return ratio(g, sqrt(fma(V(weight), nu, V(eps_inside))) + eps_outside);
  }
};

struct StddevRule {
  RmsSettings settings;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& mu, V& nu) const {
    const auto [decay, eps_inside, eps_outside, weight] = settings;
    mu = moving_average(mu, g, decay);
    nu = moving_average(nu, g * g, decay);
    const V mean = mu * weight;
    // Under a constant gradient the difference is all rounding, of either sign.
    const V variance = max(nu * weight - mean * mean, V(0.0));
    return ratio(g, sqrt(variance + eps_inside) + eps_outside);
  }
};

struct AdadeltaRule {
  double rho;
  double eps;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& e_g, V& e_x) const {
    e_g = moving_average(e_g, g * g, rho);
    const V update = g * sqrt(ratio(e_x + eps, e_g + eps));
    e_x = moving_average(e_x, update * update, rho);
    return update;
  }
};

/// Lambert's continued fraction at x / 32, then five doublings of the angle. Good to about 14 digits.
template <class V>
OPTX_HOST_DEVICE V hyperbolic_tangent(V x) {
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
  OPTX_HOST_DEVICE V operator()(V g) const {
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
  OPTX_HOST_DEVICE V operator()(V g, V& mu) const {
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
  OPTX_HOST_DEVICE V operator()(V g, V& step, V& previous) const {
    const V direction = sign(g);
    // The product with g itself could underflow and hide a flip.
    const V agreement = direction * previous;
    const auto flipped = agreement < 0.0;
    const V changed = min(max(step * where(flipped, V(eta_minus), V(eta_plus)), V(min_step)), V(max_step));
    step = where(agreement == 0.0, step, changed);
    return previous = where(flipped, V(0.0), step * direction);
  }
};

/// Adafactor on a leaf that is not factored.
struct UnfactoredRule {
  double decay;
  double epsilon;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& v) const {
    v = moving_average(v, fma(g, g, V(epsilon)), decay);
    return where(v == 0.0, V(0.0), g / sqrt(v));
  }
};

struct MadgradRule {
  double weight;
  double momentum;
  double eps;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V param, V first_param, V& sum, V& squares) const {
    const V weighted = g * weight;
    sum += weighted;
    squares = fma(weighted, g, squares);
    return ((first_param - param) - ratio(sum, cbrt(squares) + eps)) * (1 - momentum);
  }
};

}  // namespace optx::detail
