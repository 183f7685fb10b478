#pragma once

#include <cstdint>
#include <optional>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct ScheduleFreeOptions {
  double b1 = 0.9;               ///< Where the parameters lie between z (0) and the average x (1); above 0.
  double weight_lr_power = 2.0;  ///< A step's weight in the average is the largest rate so far to this power.
  std::optional<DType> state_dtype{};  ///< Storage type of z; a half type is rounded at random.
  OPTX_FIELDS(b1, weight_lr_power, state_dtype)
};

struct ScheduleFreeState {
  double b1 = 0.9;
  double weight_sum = 0.0;
  std::int64_t step_count = 1;  ///< The number of the next step, from 1.
  double max_lr = 0.0;
  State base_optimizer_state{};
  Tree z{};
  StateLedger ledger{};
  OPTX_STATE(ScheduleFreeState, b1, weight_sum, holds::step_count(step_count), max_lr, base_optimizer_state,
             holds::parameters(z))
};

/// Averages the iterates in place of decaying the rate (Defazio et al. 2024, arXiv:2405.15682).
/// `base_optimizer` should have no momentum, and `learning_rate` should be its rate, which here only weights
/// the average. Needs `params`. With c this step's share of all weights so far (0 while they are all 0):
///
///     x = (p - (1 - b1) z) / b1
///     z = z + the base optimizer's update
///     u = b1 ((1 - c) x + c z) + (1 - b1) z - p
Transformation<ScheduleFreeState> schedule_free(const GradientTransformation& base_optimizer,
                                                const ScalarOrSchedule& learning_rate,
                                                const ScheduleFreeOptions& options = {});

/// The average x, which is the model to evaluate. `state` holds a ScheduleFreeState at any depth, or one for
/// each of several groups; leaves that none covers keep their values.
Tree schedule_free_eval_params(const StateView& state, const TreeView& params);

}  // namespace optx
