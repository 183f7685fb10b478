// Optimizers inside schedule_free (Defazio et al. 2024, arXiv:2405.15682). They need `params`; evaluate the
// model at schedule_free_eval_params.
#pragma once

#include <cstdint>
#include <optional>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/schedule_free.hpp"

namespace optx {

struct ScheduleFreeSgdOptions {
  /// The rate, which must then be a number, rises from 0 over these steps.
  std::optional<std::int64_t> warmup_steps{};
  double b1 = 0.9;  ///< Where the parameters lie between z (0) and the average (1); above 0.
  std::optional<ScalarOrSchedule> weight_decay{};  ///< Share of the parameter added before the rate.
  double weight_lr_power = 2.0;  ///< A step's weight in the average is the largest rate so far to this power.
  std::optional<DType> state_dtype{};  ///< Storage type of z.
  OPTX_FIELDS(warmup_steps, b1, weight_decay, weight_lr_power, state_dtype)
};

/// schedule_free around weight decay, if any, and sgd.
GradientTransformation schedule_free_sgd(const ScalarOrSchedule& learning_rate = 1.0,
                                         const ScheduleFreeSgdOptions& options = {});

struct ScheduleFreeAdamwOptions {
  /// The rate, which must then be a number, rises from 0 over these steps.
  std::optional<std::int64_t> warmup_steps{};
  double b1 = 0.9;    ///< Where the parameters lie between z (0) and the average (1); above 0.
  double b2 = 0.999;  ///< Decay of the second moment.
  double eps = 1e-8;  ///< Added outside the root.
  ScalarOrSchedule weight_decay = 0.0;  ///< Share of the parameter added before the rate.
  double weight_lr_power = 2.0;  ///< A step's weight in the average is the largest rate so far to this power.
  std::optional<DType> state_dtype{};  ///< Storage type of z.
  OPTX_FIELDS(warmup_steps, b1, b2, eps, weight_decay, weight_lr_power, state_dtype)
};

/// schedule_free around AdamW without its first moment: a bias-corrected scale_by_rms, weight decay, the
/// rate.
GradientTransformation schedule_free_adamw(const ScalarOrSchedule& learning_rate = 0.0025,
                                           const ScheduleFreeAdamwOptions& options = {});

}  // namespace optx
