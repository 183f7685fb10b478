#pragma once

#include "optimizers/adam/rules.hpp"

namespace optx::detail {

/// Advances the three running sums, and emits the terms of g . (p0 - p).
struct ProdigySumsRule {
  double b1;
  double b2;
  double b3;
  double estimate;
  double sum_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V param, V first_param, V& m, V& v, V& sum) const {
    const V scaled = g * estimate;
    m = moving_average(m, scaled, b1);
    v = moving_average(v, scaled * scaled, b2);
    sum = fma(V(b3), sum, g * sum_weight);
    return g * (first_param - param);
  }
};

}  // namespace optx::detail
