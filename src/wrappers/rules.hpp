#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct AccumulateRule {
  /// Factors on what has been accumulated, and on the update.
  double keep = 1;
  double weight = 1;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V& sum) const {
    return sum = fma(V(weight), update, sum * keep);
  }
};

struct DrainRule {
  double keep;
  double weight;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V& sum) const {
    const V total = fma(V(keep), sum, update);
    sum = 0.0;
    return total * weight;
  }
};

struct LookaheadRule {
  double slow_step_size;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param, V& slow) const {
    const V lead = (param - slow) + update;
    slow = fma(V(slow_step_size), lead, slow);
    return fma(V(slow_step_size - 1), lead, update);
  }
};

/// Replaces the update with the terms of (g + decay p) . (x0 - p).
struct MechanicTermsRule {
  double decay;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V, V g, V param, V first_param) const {
    return fma(V(decay), param, g) * (first_param - param);
  }
};

/// Scales the update, and takes the parameter a share of the way to an anchor.
struct AnchorRule {
  double scale;
  double share;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param, V anchor) const {
    return fma(V(share), anchor - param, update * scale);
  }
};

/// Copies the parameter, and hands the update on.
struct CopyParamRule {
  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param, V& copy) const {
    copy = param;
    return update;
  }
};

/// Goes against the update, but not to a value that is not finite, from which there is no way back.
struct UphillRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update) const {
    return where(abs(update) < __builtin_inf(), update * -1.0, V(0.0));
  }
};

}  // namespace optx::detail
