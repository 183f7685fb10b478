#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Replaces the update with the terms of (g + decay p) . (x0 - p).
struct MechanicTermsRule {
  double decay;

  template <class V>
  OPTX_ANYWHERE V operator()(V, V g, V param, V first_param) const {
    return fma(V(decay), param, g) * (first_param - param);
  }
};

/// Scales the update, and takes the parameter a share of the way to an anchor.
struct AnchorRule {
  double scale;
  double share;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V param, V anchor) const {
    return fma(V(share), anchor - param, update * scale);
  }
};

}  // namespace optx::detail
