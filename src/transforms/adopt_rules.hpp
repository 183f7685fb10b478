#pragma once

#include "stages/rules.hpp"
#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct AdoptRule {
  double b1;
  double b2;
  double eps;
  double limit;
  bool nesterov;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V& nu) const {
    const V z = limited(ratio(g, max(sqrt(nu), V(eps))), limit);
    mu = moving_average(mu, z, b1);
    nu = moving_average(nu, g * g, b2);
    return nesterov ? moving_average(mu, z, b1) : mu;
  }
};

}  // namespace optx::detail
