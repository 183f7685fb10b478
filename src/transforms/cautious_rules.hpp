#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Compares signs, since the product could underflow to a false tie.
template <class V>
OPTX_ANYWHERE auto have_opposite_signs(V a, V b) {
  return (a < 0.0 && b > 0.0) || (a > 0.0 && b < 0.0);
}

struct CautiousRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V gradient) const {
    return where(have_opposite_signs(update, gradient), update, update * 0.0);  // A NaN stays.
  }
};

struct CautiousDecayRule {
  double factor;

  template <class V>
  OPTX_ANYWHERE V operator()(V update, V param) const {
    return where(have_opposite_signs(update, param), update, fma(V(factor), param, update));
  }
};

}  // namespace optx::detail
