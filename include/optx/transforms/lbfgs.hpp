#pragma once

#include <cstdint>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByLbfgsOptions {
  /// How many pairs (s, y) are kept; each costs two copies of the parameters.
  std::int64_t memory_size = 10;
  /// Starts from (s.y / y.y) I for the newest pair, and from min(1, 1 / |g|) I at the first step. False
  /// starts from I.
  bool scale_init_precond = true;
  OPTX_FIELDS(memory_size, scale_init_precond)
};

struct ScaleByLBFGSState {
  std::int64_t count = 0;
  Tree params{};               ///< The previous parameters.
  Tree updates{};              ///< The previous gradient.
  Tree diff_params_memory{};   ///< A ring of s, along a new first axis of each leaf.
  Tree diff_updates_memory{};  ///< A ring of y, likewise.
  Tensor weights_memory{};     ///< A ring of 1 / s.y.
  std::int64_t skipped = 0;    ///< Pairs that were left out of the rings.
  StateLedger ledger{};
  OPTX_STATE(ScaleByLBFGSState, holds::step_count(count), holds::parameters(params), holds::mean(updates),
             holds::mix_of_rows(unmirrored(diff_params_memory)), unmirrored(diff_updates_memory),
             holds::mix_of_rows(weights_memory), holds::optional(skipped))
};

/// u = H g, where H estimates the inverse Hessian from the latest changes s of the parameters and y of the
/// gradient (Liu and Nocedal 1989). A pair with s.y <= 0 would turn the step uphill, and is left out. Needs
/// `params`. From the oldest pair on:
///
///     H = (I - s y' / s.y) H (I - y s' / s.y) + s s' / s.y
Transformation<ScaleByLBFGSState> scale_by_lbfgs(const ScaleByLbfgsOptions& options = {});

}  // namespace optx
