#pragma once

#include <cmath>

#include "projections/rules.hpp"

namespace optx::detail {

struct Excesses {
  WideFloat total;
  /// How many are not 0.
  WideFloat kept;
};

/// The rule whose excesses add up to `scale`; `measure(rule)` gives them. Their sum falls as the threshold
/// rises, and is convex and piecewise linear, so Newton's method from below ends on the root (Michelot 1986).
template <class Measure>
ExcessRule rule_with_sum(double scale, double largest, bool of_magnitudes, Measure measure) {
  ExcessRule excess{.top = largest, .threshold = -scale, .of_magnitudes = of_magnitudes};
  for (WideFloat kept_before = HUGE_VAL; scale > 0;) {
    const auto [total, kept] = measure(excess);
    if (kept == 0) break;
    excess.threshold += static_cast<double>((total - scale) / kept);
    if (kept >= kept_before) break;
    kept_before = kept;
  }
  return excess;
}

}  // namespace optx::detail
