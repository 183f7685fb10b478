#pragma once

#include <cmath>

#include "engine/rule.hpp"

namespace optx::detail {

template <class V>
OPTX_HOST_DEVICE V clamped(V x, V lower, V upper) {
  return min(max(x, lower), upper);
}

struct BoundsRule {
  double lower;
  double upper;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V x) const {
    return clamped(x, V(lower), V(upper));
  }
};

struct BoxRule {
  template <class V>
  OPTX_HOST_DEVICE V operator()(V x, V lower, V upper) const {
    return clamped(x, lower, upper);
  }
};

/// 1 where the bounds are crossed or NaN, and otherwise 0.
struct CrossedRule {
  template <class V>
  OPTX_HOST_DEVICE V operator()(V, V lower, V upper) const {
    return where(lower <= upper, V(0.0), V(1.0));
  }
};

/// `where` on scalars, so that a rule serves for a single number too.
constexpr double where(bool condition, double yes, double no) { return condition ? yes : no; }

/// By how much x, or |x| with the sign of x, is above `top + threshold`. The two are apart so that a small
/// threshold is not lost beside a large top.
struct ExcessRule {
  double top;
  double threshold;
  bool of_magnitudes;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V x) const {
    using std::abs;
    const V above = (of_magnitudes ? abs(x) : x) - top - threshold;
    const V excess = where(above > 0.0, above, V(0.0));
    return of_magnitudes ? where(x < 0.0, -excess, excess) : excess;
  }
};

}  // namespace optx::detail
