#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

// Throughout, a moment times its weight is the bias-corrected moment, as in AdamRule.

struct AmsgradRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  double mu_weight;
  double nu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu, V& nu_max) const {
    mu = moving_average(mu, g, b1);
    nu = moving_average(nu, g * g, b2);
    nu_max = max(nu * nu_weight, nu_max);
    return ratio(mu * mu_weight, sqrt(nu_max + eps_root) + eps);
  }
};

struct AdamaxRule {
  double b1;
  double b2;
  double eps;
  double mu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    mu = moving_average(mu, g, b1);
    nu = max(abs(g) + eps, nu * b2);
    return ratio(mu * mu_weight, nu);
  }
};

struct BeliefRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  double mu_weight;
  double gradient_weight;
  double nu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    mu = moving_average(mu, g, b1);
    const V surprise = g - mu;
    nu = moving_average(nu, surprise * surprise, b2) + eps_root;
    return ratio(fma(V(mu_weight), mu, gradient_weight * g), sqrt(nu * nu_weight) + eps);
  }
};

struct YogiRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  double mu_weight;
  double nu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    const V square = g * g;
    mu = moving_average(mu, g, b1);
    nu = fma(sign(square - nu), square * (1 - b2), nu);
    return ratio(mu * mu_weight, sqrt(fma(V(nu_weight), nu, V(eps_root))) + eps);
  }
};

}  // namespace optx::detail
