#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct AdanRule {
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
  OPTX_ANYWHERE V operator()(V g, V& m, V& v, V& n, V& previous) const {
    const V change = first ? V(0.0) : g - previous;
    const V ahead = fma(V(b2), change, g);
    previous = g;
    m = moving_average(m, g, b1);
    v = moving_average(v, change, b2);
    n = moving_average(n, ahead * ahead, b3);
    return ratio(fma(V(m_weight), m, v * (b2 * v_weight)), sqrt(fma(V(n_weight), n, V(eps_root))) + eps);
  }
};

}  // namespace optx::detail
