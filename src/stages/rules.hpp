#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct ParamsEmaRule {
  double decay;
  /// A factor on the average so far.
  double history = 1;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param, V& average) const {
    average = moving_average(average * history, param + update, decay);
    return update;
  }
};

/// Compares signs, since the product could underflow to a false tie.
template <class V>
OPTX_HOST_DEVICE auto have_opposite_signs(V a, V b) {
  return (a < 0.0 && b > 0.0) || (a > 0.0 && b < 0.0);
}

struct CautiousRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V gradient) const {
    return where(have_opposite_signs(update, gradient), update, update * 0.0);  // A NaN stays.
  }
};

struct CautiousDecayRule {
  double factor;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param) const {
    return where(have_opposite_signs(update, param), update, fma(V(factor), param, update));
  }
};

template <class V>
OPTX_HOST_DEVICE V limited(V x, double limit) {
  return min(max(x, V(-limit)), V(limit));
}

struct ClipRule {
  static constexpr bool keeps_zero = true;
  double limit;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update) const {
    return limited(update, limit);
  }
};

struct NonNegativeRule {
  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V param) const {
    return where(param + update < 0.0, -param, update);
  }
};

struct ZeroNansRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update) const {
    return where(update == update, update, V(0.0));  // NOLINT(misc-redundant-expression): false for NaN
  }
};

struct NoiseRule {
  double deviation;

  template <class V>
  OPTX_HOST_DEVICE V operator()(typename V::Rng rng, V update) const {
    return fma(V(deviation), rng.normal(), update);
  }
};

struct TraceRule {
  double decay;
  bool nesterov;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V& trace) const {
    trace = fma(V(decay), trace, update);
    return nesterov ? fma(V(decay), trace, update) : trace;
  }
};

struct EmaRule {
  double decay;
  double correction;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V& average) const {
    average = moving_average(average, update, decay);
    return average * correction;
  }
};

}  // namespace optx::detail
