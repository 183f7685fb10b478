#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Turns the previous parameter and gradient into the pair (s, y) of L-BFGS, and passes the gradient on.
struct SecantPairRule {
  bool first;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V param, V& s, V& y) const {
    s = first ? V(0.0) : param - s;
    y = first ? V(0.0) : g - y;
    return g;
  }
};

/// Moves that pair into a slot of the rings if it is `kept`, and remembers the parameter and the gradient.
struct KeepPairRule {
  bool kept;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V param, V& previous_param, V& previous_g, V& s, V& y) const {
    if (kept) {
      s = previous_param;
      y = previous_g;
    }
    previous_param = param;
    return previous_g = g;
  }
};

}  // namespace optx::detail
