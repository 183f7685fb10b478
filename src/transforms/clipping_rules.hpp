#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

template <class V>
OPTX_ANYWHERE V limited(V x, double limit) {
  return min(max(x, V(-limit)), V(limit));
}

struct ClipRule {
  static constexpr bool keeps_zero = true;
  double limit;

  template <class V>
  OPTX_ANYWHERE V operator()(V update) const {
    return limited(update, limit);
  }
};

}  // namespace optx::detail
