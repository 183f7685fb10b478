#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct ParamsEmaRule {
  double decay;
  /// A factor on the average so far.
  double history = 1;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V param, V& average) const {
    average = moving_average(average * history, param + update, decay);
    return update;
  }
};

}  // namespace optx::detail
