#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Adafactor on a leaf that is not factored.
struct UnfactoredRule {
  double decay;
  double epsilon;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& v) const {
    v = moving_average(v, fma(g, g, V(epsilon)), decay);
    return where(v == 0.0, V(0.0), g / sqrt(v));
  }
};

}  // namespace optx::detail
