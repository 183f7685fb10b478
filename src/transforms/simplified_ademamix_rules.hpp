#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct SimplifiedAdemamixRule {
  double b1;
  double b2;
  double alpha;
  double eps;
  double eps_root;
  double n_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& m, V& n) const {
    m = fma(V(b1), m, g);
    n = moving_average(n, g * g, b2);
    return ratio(fma(V(alpha), g, m), sqrt(fma(V(n_weight), n, V(eps_root))) + eps);
  }
};

}  // namespace optx::detail
