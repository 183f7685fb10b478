#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Advances the average of the update, and hands the update on.
struct AverageUpdateRule {
  double decay;

  template <class V>
  V operator()(V update, V& average) const {
    average = moving_average(average, update, decay);
    return update;
  }
};

}  // namespace optx::detail
