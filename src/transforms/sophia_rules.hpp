#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct SophiaRule {
  double b1;
  double mu_weight;
  double gamma;
  double eps;
  double limit;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& mu, V nu) const {
    mu = moving_average(mu, g, b1);
    return max(min(ratio(mu * mu_weight, max(nu * gamma, V(eps))), V(limit)), V(-limit));
  }
};

/// Averages something other than the update, which it hands on.
struct AverageOperandRule {
  double decay;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V value, V& average) const {
    average = moving_average(average, value, decay);
    return update;
  }
};

}  // namespace optx::detail
