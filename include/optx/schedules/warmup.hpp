// Warm-ups. `t` is the step and W is `warmup_steps`.
#pragma once

#include <cstdint>
#include <string>

#include "optx/fields.hpp"
#include "optx/schedule.hpp"

namespace optx {

struct LinearWarmupOptions {
  double init_value = 0.0;  ///< The value at step 0.
  OPTX_FIELDS(init_value)
};

/// A straight line from `init_value` to schedule(W), then schedule(t): the schedule is not shifted.
Schedule linear_warmup(const ScalarOrSchedule& schedule, std::int64_t warmup_steps,
                       const LinearWarmupOptions& options = {});

struct PolynomialWarmupOptions {
  double power = 1.0;  ///< Above 1, the value rises later.
  OPTX_FIELDS(power)
};

/// schedule(W) (t / W)^power before step W, then schedule(t): the schedule is not shifted.
Schedule polynomial_warmup(const ScalarOrSchedule& schedule, std::int64_t warmup_steps,
                           const PolynomialWarmupOptions& options = {});

struct WarmupStableDecayScheduleOptions {
  double end_value = 0.0;             ///< The value after the last phase.
  std::string decay_type = "linear";  ///< The decay's curve: "linear", "cosine" or "sqrt", for 1 - sqrt(x).
  OPTX_FIELDS(end_value, decay_type)
};

/// A straight line up to `peak_value`, a plateau and a decay, each of its own number of steps, which may be
/// 0. Hu et al. 2024, https://arxiv.org/abs/2404.06395
Schedule warmup_stable_decay_schedule(double init_value, double peak_value, std::int64_t warmup_steps,
                                      std::int64_t stable_steps, std::int64_t decay_steps,
                                      const WarmupStableDecayScheduleOptions& options = {});

}  // namespace optx
