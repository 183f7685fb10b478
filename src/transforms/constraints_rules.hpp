#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

struct NonNegativeRule {
  template <class V>
  OPTX_ANYWHERE V operator()(V update, V param) const {
    return where(param + update < 0.0, -param, update);
  }
};

struct ZeroNansRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_ANYWHERE V operator()(V update) const {
    return where(update == update, update, V(0.0));  // NOLINT(misc-redundant-expression): false for NaN
  }
};

}  // namespace optx::detail
