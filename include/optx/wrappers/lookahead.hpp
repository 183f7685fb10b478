#pragma once

#include <cstdint>

#include "optx/transformation.hpp"

namespace optx {

struct LookaheadOptions {
  bool reset_state = false;  ///< Starts `inner` afresh after each synchronisation.
  OPTX_FIELDS(reset_state)
};

struct LookaheadState {
  State inner_state{};
  std::int64_t steps_since_sync = 0;
  Tree slow{};  ///< The slow weights, which are the ones to evaluate.
  StateLedger ledger{};
  OPTX_STATE(LookaheadState, inner_state, holds::age_of_copy(steps_since_sync), holds::parameters(slow))
};

/// Lookahead (Zhang et al. 2019, arXiv:1907.08610). The parameters are the fast weights, which `inner` moves.
/// After every `sync_period` steps: slow += slow_step_size (fast - slow), then fast = slow. Needs `params`.
Transformation<LookaheadState> lookahead(const GradientTransformation& inner, std::int64_t sync_period,
                                         double slow_step_size, const LookaheadOptions& options = {});

}  // namespace optx
