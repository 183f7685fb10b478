#pragma once

#include "engine/rule.hpp"
#include "optimizers/adam/rules.hpp"

namespace optx::detail {

struct CocobRule {
  double alpha;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V param, V first_param, V& total, V& largest, V& magnitudes,
                                V& reward) const {
    const V moved = param - first_param;
    largest = max(abs(g), largest);
    magnitudes += abs(g);
    reward = max(reward - g * moved, V(0.0));
    total -= g;
    // As two quotients, since the square of `largest` could leave the range.
    return ratio(total, largest) * ratio(largest + reward, max(magnitudes + largest, largest * alpha)) -
           moved;
  }
};

/// The declared formula with x eliminated, which spares a division and a difference of near-equal values.
struct ScheduleFreeRule {
  double b1;
  double share;
  DType z_dtype;

  template <class V>
  OPTX_HOST_DEVICE V operator()(typename V::Rng rng, V step, V param, V& z) const {
    const V previous = z;
    z = z + step;
    if (z_dtype == DType::bf16 || z_dtype == DType::f16) {
      // The average is recovered from z, so the parameter must follow the step that z really took.
      z = rng.round(z, z_dtype);
      step = z - previous;
    }
    return fma(V(share), previous - param, step * (1 - b1 + b1 * share));
  }
};

/// Advances the three averages, and emits the terms of the numerator's dot product.
struct DadaptSumsRule {
  double b1;
  double b2;
  double root_of_b2;
  double eps;
  double rate;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V& m, V& v, V& s) const {
    const V term = g * ratio(s, sqrt(v) + eps);
    m = moving_average(m, g * rate, b1);
    v = moving_average(v, g * g, b2);
    s = moving_average(s, g * rate, root_of_b2);
    return term;
  }
};

/// Advances the average of the update, and hands the update on.
struct AverageUpdateRule {
  double decay;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V update, V& average) const {
    average = moving_average(average, update, decay);
    return update;
  }
};

/// Advances the three running sums, and emits the terms of g . (p0 - p).
struct ProdigySumsRule {
  double b1;
  double b2;
  double b3;
  double estimate;
  double sum_weight;

  template <class V>
  OPTX_HOST_DEVICE V operator()(V g, V param, V first_param, V& m, V& v, V& sum) const {
    const V scaled = g * estimate;
    m = moving_average(m, scaled, b1);
    v = moving_average(v, scaled * scaled, b2);
    sum = fma(V(b3), sum, g * sum_weight);
    return g * (first_param - param);
  }
};

}  // namespace optx::detail
