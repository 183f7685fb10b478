#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct AdemamixRule {
  double b1;
  double b2;
  double b3;
  double alpha;
  double eps;
  double eps_root;
  double m1_weight;
  double nu_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& m1, V& m2, V& nu) const {
    m1 = moving_average(m1, g, b1);
    m2 = moving_average(m2, g, b3);
    nu = moving_average(nu, g * g, b2);
    return ratio(fma(V(m1_weight), m1, m2 * alpha), sqrt(fma(V(nu_weight), nu, V(eps_root))) + eps);
  }
};

}  // namespace optx::detail
