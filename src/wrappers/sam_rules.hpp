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

}  // namespace optx::detail
