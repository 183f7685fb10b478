#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct AcpropRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  /// Corrects nu's bias; 0 on the first step.
  double nu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    const V spread = nu * nu_weight;
    // A value that has had no gradient has no spread but eps_root's, and starts as all do on the first step.
    const auto is_new = spread <= where(mu == 0.0, V(2 * eps_root / (1 - b2)), V(0.0));
    const V root = sqrt(where(is_new, V(1.0), spread));
    nu = moving_average(nu, (g - mu) * (g - mu), b2) + eps_root;
    mu = moving_average(mu, g, b1);
    return ratio(g, root + eps);
  }
};

}  // namespace optx::detail
