#pragma once

#include "engine/rule.hpp"

namespace optx::detail {

/// Copies the parameter, and hands the update on.
struct CopyParamRule {
  template <class V>
  OPTX_ANYWHERE V operator()(V update, V param, V& copy) const {
    copy = param;
    return update;
  }
};

/// Goes against the update, but not to a value that is not finite, from which there is no way back.
struct UphillRule {
  static constexpr bool keeps_zero = true;

  template <class V>
  OPTX_ANYWHERE V operator()(V update) const {
    return where(abs(update) < __builtin_inf(), update * -1.0, V(0.0));
  }
};

}  // namespace optx::detail
