#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct AccumulateRule {
  /// Factors on what has been accumulated, and on the update.
  double keep = 1;
  double weight = 1;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& sum) const {
    return sum = fma(V(weight), update, sum * keep);
  }
};

struct DrainRule {
  double keep;
  double weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& sum) const {
    const V total = fma(V(keep), sum, update);
    sum = 0.0;
    return total * weight;
  }
};

}  // namespace optx::detail
