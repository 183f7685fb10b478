#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct LookaheadRule {
  double slow_step_size;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V param, V& slow) const {
    const V lead = (param - slow) + update;
    slow = fma(V(slow_step_size), lead, slow);
    return fma(V(slow_step_size - 1), lead, update);
  }
};

}  // namespace optx::detail
