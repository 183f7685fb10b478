#pragma once

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByOptimisticGradientOptions {
  double alpha = 1.0;  ///< Weight of the gradient.
  double beta = 1.0;   ///< Weight of its change since the last step.
  OPTX_FIELDS(alpha, beta)
};

struct ScaleByOptimisticGradientState {
  bool is_initial_step = true;
  Tree previous_gradient{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByOptimisticGradientState, is_initial_step, holds::mean(previous_gradient))
};

/// Extrapolates the gradient, for min-max games (Mokhtari et al. 2019, arXiv:1901.08511). At the first step
/// the previous gradient is g itself.
///
///     u = (alpha + beta) g - beta previous_gradient
Transformation<ScaleByOptimisticGradientState> scale_by_optimistic_gradient(
    const ScaleByOptimisticGradientOptions& options = {});

}  // namespace optx
