#pragma once

#include "optimizers/adam/rules.hpp"

namespace optx::detail {

struct MadgradRule {
  double weight;
  double momentum;
  double eps;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V param, V first_param, V& sum, V& squares) const {
    const V weighted = g * weight;
    sum += weighted;
    squares = fma(weighted, g, squares);
    return ((first_param - param) - ratio(sum, cbrt(squares) + eps)) * (1 - momentum);
  }
};

}  // namespace optx::detail
