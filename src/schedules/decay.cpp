// optax's schedules of one phase.
#include "optx/schedules/optax.hpp"
#include "schedules/curves.hpp"
#include "support/arguments.hpp"

namespace optx {

using detail::Arguments;

Schedule constant_schedule(double value) {
  Arguments("constant_schedule").finite("value", value);
  return [value](std::int64_t) { return value; };
}

Schedule polynomial_schedule(double init_value, double end_value, double power, std::int64_t transition_steps,
                             const PolynomialScheduleOptions& options) {
  Arguments("polynomial_schedule")
      .finite("init_value", init_value)
      .finite("end_value", end_value)
      .non_negative("power", power);
  if (transition_steps <= 0) return constant_schedule(init_value);
  const std::int64_t begin = std::max<std::int64_t>(options.transition_begin, 0);
  return [=](std::int64_t step) {
    const std::int64_t done = std::min(std::max(step, begin) - begin, transition_steps);
    return detail::blend(init_value, end_value, std::pow(1 - detail::ratio(done, transition_steps), power));
  };
}

Schedule linear_schedule(double init_value, double end_value, std::int64_t transition_steps,
                         const LinearScheduleOptions& options) {
  Arguments("linear_schedule").finite("init_value", init_value).finite("end_value", end_value);
  return polynomial_schedule(init_value, end_value, 1, transition_steps, options);
}

Schedule exponential_decay(double init_value, std::int64_t transition_steps, double decay_rate,
                           const ExponentialDecayOptions& options) {
  Arguments("exponential_decay")
      .finite("init_value", init_value)
      .non_negative("decay_rate", decay_rate)
      .finite("end_value", options.end_value.value_or(0));
  if (transition_steps <= 0 || decay_rate == 0) return constant_schedule(init_value);
  const std::int64_t begin = std::max<std::int64_t>(options.transition_begin, 0);
  return [=](std::int64_t step) {
    const double value = detail::exponential(init_value, decay_rate, std::max(step, begin) - begin,
                                             transition_steps, options.staircase);
    if (!options.end_value) return value;
    return decay_rate < 1 ? std::max(value, *options.end_value) : std::min(value, *options.end_value);
  };
}

Schedule cosine_decay_schedule(double init_value, std::int64_t decay_steps,
                               const CosineDecayScheduleOptions& options) {
  Arguments("cosine_decay_schedule")
      .finite("init_value", init_value)
      .at_least("decay_steps", decay_steps, 1)
      .finite("alpha", options.alpha)
      .non_negative("exponent", options.exponent);
  return [=](std::int64_t step) {
    const double cosine = detail::half_cosine(detail::ratio(std::min(step, decay_steps), decay_steps));
    return init_value * detail::blend(1, options.alpha, std::pow(cosine, options.exponent));
  };
}

}  // namespace optx
