#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct OptimisticRule {
  double current_weight;
  double previous_weight;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& previous) const {
    const V update = fma(V(current_weight), g, previous * previous_weight);
    previous = g;
    return update;
  }
};

}  // namespace optx::detail
