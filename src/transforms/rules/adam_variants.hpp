#pragma once

#include "transforms/rules/adam.hpp"
#include "transforms/rules/clipping.hpp"

namespace optx::detail {

// Throughout, a moment times its weight is the bias-corrected moment, as in AdamRule.

struct AmsgradRule : BuiltinRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  double mu_weight;
  double nu_weight;

  template <class V>
  V operator()(V g, V& mu, V& nu, V& nu_max) const {
    mu = moving_average(mu, g, b1);
    nu = moving_average(nu, g * g, b2);
    nu_max = max(nu * nu_weight, nu_max);
    return ratio(mu * mu_weight, sqrt(nu_max + eps_root) + eps);
  }
};

struct AdamaxRule : BuiltinRule {
  double b1;
  double b2;
  double eps;
  double mu_weight;

  template <class V>
  V operator()(V g, V& mu, V& nu) const {
    mu = moving_average(mu, g, b1);
    nu = max(abs(g) + eps, nu * b2);
    return ratio(mu * mu_weight, nu);
  }
};

struct BeliefRule : BuiltinRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  double mu_weight;
  double gradient_weight;
  double nu_weight;

  template <class V>
  V operator()(V g, V& mu, V& nu) const {
    mu = moving_average(mu, g, b1);
    const V surprise = g - mu;
    nu = moving_average(nu, surprise * surprise, b2) + eps_root;
    return ratio(fma(V(mu_weight), mu, gradient_weight * g), sqrt(nu * nu_weight) + eps);
  }
};

struct YogiRule : BuiltinRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  double mu_weight;
  double nu_weight;

  template <class V>
  V operator()(V g, V& mu, V& nu) const {
    const V square = g * g;
    mu = moving_average(mu, g, b1);
    nu = fma(sign(square - nu), square * (1 - b2), nu);
    return ratio(mu * mu_weight, sqrt(fma(V(nu_weight), nu, V(eps_root))) + eps);
  }
};

struct AdanRule : BuiltinRule {
  double b1;
  double b2;
  double b3;
  double eps;
  double eps_root;
  double m_weight;
  double v_weight;
  double n_weight;
  bool first;

  template <class V>
  V operator()(V g, V& m, V& v, V& n, V& previous) const {
    const V change = first ? V(0.0) : g - previous;
    const V ahead = fma(V(b2), change, g);
    previous = g;
    m = moving_average(m, g, b1);
    v = moving_average(v, change, b2);
    n = moving_average(n, ahead * ahead, b3);
    return ratio(fma(V(m_weight), m, v * (b2 * v_weight)), sqrt(fma(V(n_weight), n, V(eps_root))) + eps);
  }
};

struct AdemamixRule : BuiltinRule {
  double b1;
  double b2;
  double b3;
  double alpha;
  double eps;
  double eps_root;
  double m1_weight;
  double nu_weight;

  template <class V>
  V operator()(V g, V& m1, V& m2, V& nu) const {
    m1 = moving_average(m1, g, b1);
    m2 = moving_average(m2, g, b3);
    nu = moving_average(nu, g * g, b2);
    return ratio(fma(V(m1_weight), m1, m2 * alpha), sqrt(fma(V(nu_weight), nu, V(eps_root))) + eps);
  }
};

struct AdoptRule : BuiltinRule {
  double b1;
  double b2;
  double eps;
  double limit;
  bool nesterov;

  template <class V>
  V operator()(V g, V& mu, V& nu) const {
    const V z = limited(ratio(g, max(sqrt(nu), V(eps))), limit);
    mu = moving_average(mu, z, b1);
    nu = moving_average(nu, g * g, b2);
    return nesterov ? moving_average(mu, z, b1) : mu;
  }
};

/// Adam's numerator alone.
struct CorrectedMeanRule : BuiltinRule {
  double decay;
  double mu_weight;
  double gradient_weight;

  template <class V>
  V operator()(V g, V& mu) const {
    mu = moving_average(mu, g, decay);
    return fma(V(mu_weight), mu, gradient_weight * g);
  }
};

}  // namespace optx::detail
