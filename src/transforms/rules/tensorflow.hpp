#pragma once

#include "transforms/rules/adam.hpp"

namespace optx::detail {

struct KerasRssRule : BuiltinRule {
  double eps;

  template <class V>
  V operator()(V g, V& sum) const {
    sum = fma(g, g, sum);
    return ratio(g, sqrt(sum) + eps);
  }
};

}  // namespace optx::detail
