#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Advances the average of the update, and hands the update on.
struct AverageUpdateRule {
  double decay;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V& average) const {
    average = moving_average(average, update, decay);
    return update;
  }
};

}  // namespace optx::detail
