#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct ClipRule : BuiltinRule {
  static constexpr bool keeps_zero = true;
  double limit;

  template <class V>
  V operator()(V update) const {
    return min(max(update, V(-limit)), V(limit));
  }
};

}  // namespace optx::detail
