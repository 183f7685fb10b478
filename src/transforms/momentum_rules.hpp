#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct TraceRule {
  double decay;
  bool nesterov;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& trace) const {
    trace = fma(V(decay), trace, update);
    return nesterov ? fma(V(decay), trace, update) : trace;
  }
};

struct EmaRule {
  double decay;
  double correction;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& average) const {
    average = moving_average(average, update, decay);
    return average * correction;
  }
};

}  // namespace optx::detail
