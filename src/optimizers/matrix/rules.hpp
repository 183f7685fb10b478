#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Adam's numerator alone.
struct CorrectedMeanRule {
  double decay;
  double mu_weight;
  double gradient_weight;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& mu) const {
    mu = moving_average(mu, g, decay);
    return fma(V(mu_weight), mu, gradient_weight * g);
  }
};

}  // namespace optx::detail
