#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct AcpropRule {
  double b1;
  double b2;
  double eps;
  double eps_root;
  /// The root is taken of nu_weight nu + nu_offset.
  double nu_weight;
  double nu_offset;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    const V root = sqrt(fma(V(nu_weight), nu, V(nu_offset)));
    nu = moving_average(nu, (g - mu) * (g - mu), b2) + eps_root;
    mu = moving_average(mu, g, b1);
    return ratio(g, root + eps);
  }
};

}  // namespace optx::detail
