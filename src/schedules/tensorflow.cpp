#include "optx/schedules/tensorflow.hpp"

#include "optx/schedules/optax.hpp"
#include "schedules/curves.hpp"
#include "support/arguments.hpp"

namespace optx {
namespace {

using detail::Arguments;

Arguments decay_arguments(std::string_view function, double init_value, std::int64_t decay_steps) {
  return Arguments(function).finite("init_value", init_value).at_least("decay_steps", decay_steps, 1);
}

struct Period {
  double index, fraction;
};

/// Where `step` lies among periods that last first, first * growth, first * growth^2, ... steps.
Period locate(std::int64_t step, std::int64_t first, double growth) {
  if (step < first || growth == 1) {
    return {detail::periods(step, first, true), detail::ratio(step % first, first)};
  }
  const auto t = static_cast<double>(step), length = static_cast<double>(first);
  const double reach = t / length * (growth - 1);
  if (reach <= -1) return {0, 1};  // Shrinking periods have run out.
  const auto start = [&](double i) { return length * (std::pow(growth, i) - 1) / (growth - 1); };
  // The quotient of logarithms can round into a neighbouring period.
  double index = std::floor(std::log1p(reach) / std::log(growth));
  if (start(index + 1) <= t) {
    index += 1;
  } else if (start(index) > t) {
    index -= 1;
  }
  return {index, (t - start(index)) / (length * std::pow(growth, index))};
}

template <class Options>
void check_wave(const Arguments& arguments, const Options& options) {
  arguments.finite("num_periods", options.num_periods)
      .finite("alpha", options.alpha)
      .finite("beta", options.beta);
}

template <class Options>
double linear_cosine(std::int64_t step, std::int64_t decay_steps, const Options& options, double noise) {
  const double x = detail::ratio(std::min(step, decay_steps), decay_steps);
  return (options.alpha + 1 - x + noise) * detail::half_cosine(2 * options.num_periods * x) + options.beta;
}

/// One round of SplitMix64.
std::uint64_t mix(std::uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Box-Muller on a hash of seed and step.
double standard_normal(std::uint64_t seed, std::uint64_t step) {
  const std::uint64_t radius = mix(mix(seed) ^ step), angle = mix(radius);
  const auto uniform = [](std::uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; };
  return std::sqrt(-2 * std::log(uniform(radius))) * std::cos(2 * std::numbers::pi * uniform(angle));
}

}  // namespace

Schedule natural_exp_decay(double init_value, std::int64_t decay_steps, double decay_rate,
                           const StaircaseOptions& options) {
  decay_arguments("natural_exp_decay", init_value, decay_steps).finite("decay_rate", decay_rate);
  return [=](std::int64_t step) {
    return init_value * std::exp(-decay_rate * detail::periods(step, decay_steps, options.staircase));
  };
}

Schedule inverse_time_decay(double init_value, std::int64_t decay_steps, double decay_rate,
                            const StaircaseOptions& options) {
  decay_arguments("inverse_time_decay", init_value, decay_steps).non_negative("decay_rate", decay_rate);
  return [=](std::int64_t step) {
    return init_value / (1 + decay_rate * detail::periods(step, decay_steps, options.staircase));
  };
}

Schedule polynomial_decay(double init_value, std::int64_t decay_steps,
                          const PolynomialDecayOptions& options) {
  decay_arguments("polynomial_decay", init_value, decay_steps)
      .finite("end_value", options.end_value)
      .non_negative("power", options.power);
  return [=](std::int64_t step) {
    const std::int64_t cycles = options.cycle && step > 0 ? (step - 1) / decay_steps + 1 : 1;
    const double x = std::min(detail::ratio(step, decay_steps) / static_cast<double>(cycles), 1.0);
    return detail::blend(init_value, options.end_value, std::pow(1 - x, options.power));
  };
}

Schedule cosine_decay(double init_value, std::int64_t decay_steps, const CosineDecayOptions& options) {
  decay_arguments("cosine_decay", init_value, decay_steps).finite("alpha", options.alpha);
  return cosine_decay_schedule(init_value, decay_steps, {.alpha = options.alpha});
}

Schedule cosine_decay_restarts(double init_value, std::int64_t first_decay_steps,
                               const CosineDecayRestartsOptions& options) {
  Arguments("cosine_decay_restarts")
      .finite("init_value", init_value)
      .at_least("first_decay_steps", first_decay_steps, 1)
      .positive("t_mul", options.t_mul)
      .non_negative("m_mul", options.m_mul)
      .finite("alpha", options.alpha);
  return [=](std::int64_t step) {
    const Period period = locate(std::max<std::int64_t>(step, 0), first_decay_steps, options.t_mul);
    const double height = std::pow(options.m_mul, period.index) * detail::half_cosine(period.fraction);
    return init_value * detail::blend(1, options.alpha, height);
  };
}

Schedule linear_cosine_decay(double init_value, std::int64_t decay_steps,
                             const LinearCosineDecayOptions& options) {
  check_wave(decay_arguments("linear_cosine_decay", init_value, decay_steps), options);
  return [=](std::int64_t step) { return init_value * linear_cosine(step, decay_steps, options, 0); };
}

Schedule noisy_linear_cosine_decay(double init_value, std::int64_t decay_steps,
                                   const NoisyLinearCosineDecayOptions& options) {
  check_wave(decay_arguments("noisy_linear_cosine_decay", init_value, decay_steps)
                 .non_negative("initial_variance", options.initial_variance)
                 .finite("variance_decay", options.variance_decay),
             options);
  return [=](std::int64_t step) {
    const auto age = static_cast<double>(std::clamp<std::int64_t>(step, 0, decay_steps));
    const double deviation = std::sqrt(options.initial_variance / std::pow(1 + age, options.variance_decay));
    const double noise = deviation * standard_normal(options.seed, static_cast<std::uint64_t>(step));
    return init_value * linear_cosine(step, decay_steps, options, noise);
  };
}

}  // namespace optx
