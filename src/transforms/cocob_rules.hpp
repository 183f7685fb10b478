#pragma once

#include "optimizers/adam/rules.hpp"

namespace optx::detail {

struct CocobRule {
  double alpha;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V param, V first_param, V& total, V& largest, V& magnitudes,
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

}  // namespace optx::detail
