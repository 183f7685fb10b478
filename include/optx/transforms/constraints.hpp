// Stages that replace the values of the update g that would do harm.
#pragma once

#include "optx/transformation.hpp"

namespace optx {

/// u = p + g < 0 ? -p : g, so that no parameter p ends below 0. Belongs last in a chain. Needs `params`.
Transformation<EmptyState> keep_params_nonnegative();

struct ZeroNansState {
  Tree found_nan{};  ///< One bool a leaf: whether its last update held a NaN.
  OPTX_STATE(ZeroNansState, holds::auxiliary(unmirrored(found_nan)))
};

/// Replaces each NaN by 0. Infinities pass.
Transformation<ZeroNansState> zero_nans();

}  // namespace optx
