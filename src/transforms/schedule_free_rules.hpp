#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// The declared formula with x eliminated, which spares a division and a difference of near-equal values.
struct ScheduleFreeRule {
  double b1;
  double share;
  DType z_dtype;

  template <class V>
  OPTX_ANYWHERE V operator()(typename V::Dice dice, V step, V param, V& z) const {
    const V previous = z;
    z = z + step;
    if (z_dtype == DType::bf16 || z_dtype == DType::f16) {
      // The average is recovered from z, so the parameter must follow the step that z really took.
      z = dice.round(z, z_dtype);
      step = z - previous;
    }
    return fma(V(share), previous - param, step * (1 - b1 + b1 * share));
  }
};

}  // namespace optx::detail
