#pragma once

#include "engine/rule.hpp"
#include "engine/rules.hpp"

namespace optx::detail {

struct AccumulateRule : BuiltinRule {
  template <class V>
  V operator()(V update, V& sum) const {
    return sum += update;
  }
};

struct DrainRule : BuiltinRule {
  double weight;

  template <class V>
  V operator()(V update, V& sum) const {
    const V total = sum + update;
    sum = 0.0;
    return total * weight;
  }
};

struct ParamsEmaRule : BuiltinRule {
  double decay;
  /// A factor on the average so far.
  double history = 1;

  template <class V>
  V operator()(V update, V param, V& average) const {
    average = moving_average(average * history, param + update, decay);
    return update;
  }
};

struct LookaheadRule : BuiltinRule {
  double slow_step_size;

  template <class V>
  V operator()(V update, V param, V& slow) const {
    const V lead = (param - slow) + update;
    slow = fma(V(slow_step_size), lead, slow);
    return fma(V(slow_step_size - 1), lead, update);
  }
};

struct MasterWeightRule : BuiltinRule {
  RefreshRule refresh;
  /// False if an earlier operation has done that.
  bool refreshes;

  template <class V>
  V operator()(V update, V param, V& master) const {
    if (refreshes) refresh(update, param, master);
    master += update;
    return where(update == 0.0, update, master - param);
  }
};

}  // namespace optx::detail
