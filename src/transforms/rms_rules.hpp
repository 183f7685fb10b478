#pragma once

#include "optimizers/adam/rules.hpp"

namespace optx::detail {

struct RssRule {
  double eps;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& sum) const {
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
  OPTX_ANYWHERE V operator()(V g, V& nu) const {
    const auto [decay, eps_inside, eps_outside, weight] = settings;
    nu = moving_average(nu, g * g, decay);
    return ratio(g, sqrt(fma(V(weight), nu, V(eps_inside))) + eps_outside);
  }
};

struct StddevRule {
  RmsSettings settings;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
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
  OPTX_ANYWHERE V operator()(V g, V& e_g, V& e_x) const {
    e_g = moving_average(e_g, g * g, rho);
    const V update = g * sqrt(ratio(e_x + eps, e_g + eps));
    e_x = moving_average(e_x, update * update, rho);
    return update;
  }
};

}  // namespace optx::detail
