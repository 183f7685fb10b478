#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// numerator / denominator, and 0 for 0 / 0, which an epsilon of 0 gives where no gradient has come yet.
template <class V>
OPTX_ANYWHERE V ratio(V numerator, V denominator) {
  return where(numerator == 0.0, numerator, numerator / denominator);
}

struct AdamRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  /// The corrected moments are mu_weight mu + gradient_weight g, and nu_weight nu.
  double mu_weight;
  double gradient_weight;
  double nu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    mu = moving_average(mu, g, b1);
    nu = moving_average(nu, g * g, b2);
    return ratio(fma(V(mu_weight), mu, gradient_weight * g), sqrt(fma(V(nu_weight), nu, V(eps_root))) + eps);
  }
};

/// Replaces the update with Adam's direction, from moments that an earlier stage has advanced.
struct MomentRatioRule {
  double eps;
  double weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V, V m, V v) const {
    return ratio(m * weight, sqrt(v) + eps);
  }
};

}  // namespace optx::detail
