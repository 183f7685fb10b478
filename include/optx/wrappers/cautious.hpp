#pragma once

#include "optx/transformation.hpp"

namespace optx {

struct CautiousOptions {
  double eps = 1e-3;  ///< The least share of kept values that a leaf's update is divided by.
  OPTX_FIELDS(eps)
};

struct CautiousState {
  State inner_state{};
  OPTX_STATE(CautiousState, inner_state)
};

/// Drops the parts of an optimizer's update that do not go against the gradient (Liang et al. 2024,
/// arXiv:2411.16085). `inner` includes its rate, and never sees the mask. For each leaf, with v its update:
///
///     keep = v and g have opposite signs, and neither is 0
///     u = v keep / max(mean(keep), eps)
///
/// If a stage comes before this one, or the gradients are row-sparse, g is kept in a scratch copy.
Transformation<CautiousState> cautious(const GradientTransformation& inner,
                                       const CautiousOptions& options = {});

}  // namespace optx
