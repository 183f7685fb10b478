#include "optx/transforms/scale.hpp"

#include "engine/definition.hpp"

namespace optx {

using detail::Arguments;
using detail::Stage;

namespace {

Transformation<ScaleByScheduleState> scheduled(const char* function, const char* argument,
                                               const ScalarOrSchedule& schedule, double sign) {
  Arguments(function).schedule(argument, schedule);
  return Stage<ScaleByScheduleState>(function)
      .check([=](Updates& updates, ScaleByScheduleState& state) {
        detail::value_at(updates, argument, schedule, state.count);
      })
      .update([=](Updates& updates, ScaleByScheduleState& state) {
        state.value = detail::value_at(updates, argument, schedule, state.count);
        ++state.count;
        updates.scale(sign * state.value);
      });
}

}  // namespace

Transformation<EmptyState> identity() {
  return Stage<EmptyState>("identity").update([](Updates&, EmptyState&) {});
}

Transformation<EmptyState> set_to_zero() {
  return Stage<EmptyState>("set_to_zero").update([](Updates& updates, EmptyState&) {
    updates.set_to_zero();
  });
}

Transformation<EmptyState> scale(double step_size) {
  Arguments("scale").finite("step_size", step_size);
  return Stage<EmptyState>("scale").update([=](Updates& updates, EmptyState&) { updates.scale(step_size); });
}

Transformation<ScaleByScheduleState> scale_by_schedule(const ScalarOrSchedule& step_size_fn) {
  return scheduled("scale_by_schedule", "step_size_fn", step_size_fn, 1);
}

Transformation<ScaleByScheduleState> scale_by_learning_rate(
    const std::optional<ScalarOrSchedule>& learning_rate, const ScaleByLearningRateOptions& options) {
  const ScalarOrSchedule rate = learning_rate.value_or(1.0);
  Arguments("scale_by_learning_rate").non_negative("learning_rate", rate.constant().value_or(0));
  return scheduled("scale_by_learning_rate", "learning_rate", rate,
                   learning_rate && options.flip_sign ? -1 : 1);
}

}  // namespace optx
