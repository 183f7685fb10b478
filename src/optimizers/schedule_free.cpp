#include "optx/optimizers/schedule_free.hpp"

#include "compose/common.hpp"
#include "compose/optimizer.hpp"
#include "optx/chain.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/schedules/optax.hpp"
#include "optx/transforms/rms.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"

namespace optx {

using namespace detail;

namespace {

ScalarOrSchedule warmed_up(const char* function, const ScalarOrSchedule& rate,
                           std::optional<std::int64_t> warmup_steps) {
  const Arguments arguments(function);
  require_rate(arguments, "learning_rate", rate);
  arguments.at_least("warmup_steps", warmup_steps.value_or(0), 0);
  if (warmup_steps.value_or(0) == 0) return rate;
  const std::optional<double> peak = rate.constant();
  if (!peak) arguments.refuse("learning_rate", "a number when warmup_steps is set", "a schedule");
  return warmup_constant_schedule(0, *peak, warmup_steps.value_or(0));
}

}  // namespace

GradientTransformation schedule_free_sgd(const ScalarOrSchedule& learning_rate,
                                         const ScheduleFreeSgdOptions& options) {
  const ScalarOrSchedule rate = warmed_up("schedule_free_sgd", learning_rate, options.warmup_steps);
  return optimizer("schedule_free_sgd", [&] {
    const GradientTransformation base =
        options.weight_decay ? chain(Links{add_decayed_weights(*options.weight_decay), sgd(rate)})
                             : sgd(rate);
    return Links{schedule_free(base, rate, {options.b1, options.weight_lr_power, options.state_dtype})};
  });
}

GradientTransformation schedule_free_adamw(const ScalarOrSchedule& learning_rate,
                                           const ScheduleFreeAdamwOptions& options) {
  const ScalarOrSchedule rate = warmed_up("schedule_free_adamw", learning_rate, options.warmup_steps);
  Arguments("schedule_free_adamw").decay("b2", options.b2);
  return optimizer("schedule_free_adamw", [&] {
    const GradientTransformation base = chain(
        Links{scale_by_rms(
                  {.decay = options.b2, .eps = options.eps, .eps_in_sqrt = false, .bias_correction = true}),
              add_decayed_weights(options.weight_decay), scale_by_learning_rate(rate)});
    return Links{schedule_free(base, rate, {options.b1, options.weight_lr_power, options.state_dtype})};
  });
}

}  // namespace optx
