#pragma once

#include "optimizers/adam/rules.hpp"

namespace optx::detail {

/// Advances the three averages, and emits the terms of the numerator's dot product.
struct DadaptSumsRule {
  double b1;
  double b2;
  double root_of_b2;
  double eps;
  double rate;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& m, V& v, V& s) const {
    const V term = g * ratio(s, sqrt(v) + eps);
    m = moving_average(m, g * rate, b1);
    v = moving_average(v, g * g, b2);
    s = moving_average(s, g * rate, root_of_b2);
    return term;
  }
};

}  // namespace optx::detail
