#pragma once

#include <cstdint>

#include "optx/transformation.hpp"

namespace optx {

struct SamOptions {
  std::int64_t sync_period = 2;  ///< Gradients for each real step. All but the last go uphill.
  bool reset_state = true;       ///< Starts `adv_optimizer` afresh after each real step.
  /// Each call is a whole round, and gets the further gradients from the extra argument `grad_fn`, a
  /// ValueAndGrad. The parameters then never go uphill. Stages before `sam` do not see those gradients.
  bool opaque_mode = false;
  OPTX_FIELDS(sync_period, reset_state, opaque_mode)
};

struct SAMState {
  std::int64_t steps_since_sync = 0;  ///< At 0 the parameters are those to evaluate and export.
  State opt_state{};
  State adv_state{};
  Tree cache{};              ///< The parameters as the round found them; empty in opaque mode.
  bool skips_round = false;  ///< A guard has dropped one of this round's gradients.
  StateLedger ledger{};
  OPTX_STATE(SAMState, steps_since_sync, opt_state, adv_state, holds::parameters(unmirrored(cache)),
             holds::optional(skips_round))
};

/// Sharpness-aware minimization (Foret et al. 2021, arXiv:2010.01412). A round takes sync_period - 1 steps
/// against the updates of `adv_optimizer`, returns, and takes one step of `optimizer` with the gradient found
/// up there. The paper's `adv_optimizer` is chain(normalize(), sgd(rho)). Needs `params`.
///
/// Later links, averages and moves act once a round, as if they were inside `optimizer`. If a guard around
/// it drops a gradient, the round takes no step and ends where it began. master_weights goes around it.
Transformation<SAMState> sam(const GradientTransformation& optimizer,
                             const GradientTransformation& adv_optimizer, const SamOptions& options = {});

}  // namespace optx
