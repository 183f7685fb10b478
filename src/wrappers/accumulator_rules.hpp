#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct AccumulateRule {
  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& sum) const {
    return sum += update;
  }
};

struct DrainRule {
  double weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& sum) const {
    const V total = sum + update;
    sum = 0.0;
    return total * weight;
  }
};

}  // namespace optx::detail
