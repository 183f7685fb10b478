#include "optx/transforms/scale.hpp"

#include "compose/rates.hpp"

namespace optx {

using detail::Arguments;
using detail::Builder;

namespace {

Transformation<ScaleByScheduleState> scheduled(Builder<ScaleByScheduleState> stage, const char* argument,
                                               const ScalarOrSchedule& schedule, double sign, bool is_rate) {
  if (is_rate) stage.rate(schedule);
  return stage.facts({.ignores_count = schedule.constant().has_value()})
      .check([=](Updates& updates, ScaleByScheduleState& state) {
        detail::value_at(updates, argument, schedule, state.count);
      })
      .update([=](Updates& updates, ScaleByScheduleState& state) {
        state.value = is_rate ? detail::rate_at(updates, schedule, state.count, state.ledger)
                              : detail::value_at(updates, argument, schedule, state.count);
        ++state.count;
        updates.scale(sign * state.value);
      });
}

}  // namespace

Transformation<EmptyState> identity() {
  return Builder<EmptyState>("identity")
      .effect(detail::Effect::none)
      .unlisted()
      .update([](Updates&, EmptyState&) {});
}

Transformation<EmptyState> set_to_zero() {
  return Builder<EmptyState>("set_to_zero").freezes().update([](Updates& updates, EmptyState&) {
    updates.set_to_zero();
    cancel_moves(scope_of(updates));
  });
}

Transformation<EmptyState> scale(double step_size) {
  Arguments("scale").finite("step_size", step_size);
  return Builder<EmptyState>("scale").scales_by(step_size).update(
      [=](Updates& updates, EmptyState&) { updates.scale(step_size); });
}

Transformation<ScaleByScheduleState> scale_by_schedule(const ScalarOrSchedule& step_size_fn) {
  Arguments("scale_by_schedule").schedule("step_size_fn", step_size_fn);
  // A schedule's sign is not known here, so its result counts as being in units of its own.
  Builder<ScaleByScheduleState> stage("scale_by_schedule");
  if (const std::optional<double> factor = step_size_fn.constant()) stage.scales_by(*factor);
  stage.has_unknown_factor(!step_size_fn.constant());
  return scheduled(stage, "step_size_fn", step_size_fn, 1, false);
}

Transformation<ScaleByScheduleState> scale_by_learning_rate(
    const std::optional<ScalarOrSchedule>& learning_rate, const ScaleByLearningRateOptions& options) {
  const ScalarOrSchedule rate = learning_rate.value_or(1.0);
  Arguments("scale_by_learning_rate")
      .non_negative("learning_rate", rate.constant().value_or(0))
      .schedule("learning_rate", rate);
  const double sign = learning_rate && options.flip_sign ? -1 : 1;
  Builder<ScaleByScheduleState> stage("scale_by_learning_rate");
  // Any rate counts as one, so that a change of rate keeps what later stages have summed.
  stage.scales_by(sign).effect(learning_rate ? detail::Effect::scales : detail::Effect::none);
  return scheduled(stage, "learning_rate", rate, sign, learning_rate.has_value());
}

}  // namespace optx
