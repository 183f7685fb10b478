#pragma once

#include "transforms/adam_rules.hpp"

namespace optx::detail {

struct KerasRssRule {
  double eps;

  template <class V>
  OPTX_ANYWHERE V operator()(V g, V& sum) const {
    sum = fma(g, g, sum);
    return ratio(g, sqrt(sum) + eps);
  }
};

}  // namespace optx::detail
