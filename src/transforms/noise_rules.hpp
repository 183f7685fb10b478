#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct NoiseRule {
  double deviation;

  template <class V>
  OPTX_ANYWHERE V operator()(typename V::Dice dice, V update) const {
    return fma(V(deviation), dice.normal(), update);
  }
};

}  // namespace optx::detail
