// Schedules that are pieced together at boundaries.
#include <fmt/format.h>

#include "optx/schedules/optax.hpp"
#include "optx/schedules/tensorflow.hpp"
#include "schedules/curves.hpp"
#include "support/arguments.hpp"

namespace optx {
namespace {

using detail::Arguments;
using Steps = std::vector<std::int64_t>;

std::size_t count_reached(const Steps& boundaries, std::int64_t step) {
  return std::upper_bound(boundaries.begin(), boundaries.end(), step) - boundaries.begin();
}

void check_order(const Arguments& arguments, const Steps& boundaries) {
  const auto stray = std::is_sorted_until(boundaries.begin(), boundaries.end());
  if (stray != boundaries.end()) {
    arguments.refuse("boundaries", "in rising order", fmt::format("{} after {}", stray[0], stray[-1]));
  }
}

/// values[i] holds once i boundaries are reached.
struct Levels {
  Steps boundaries;
  std::vector<double> values;
};

Levels accumulate_scales(const Arguments& arguments, double init_value,
                         const PiecewiseScheduleOptions& options) {
  arguments.finite("init_value", init_value);
  Levels levels{{}, {init_value}};
  for (const auto& [boundary, scale] : options.boundaries_and_scales) {
    arguments.non_negative("boundaries_and_scales", scale);
    levels.boundaries.push_back(boundary);
    levels.values.push_back(levels.values.back() * scale);
  }
  return levels;
}

Schedule interpolate(Levels levels, bool cosine) {
  return [levels = std::move(levels), cosine](std::int64_t step) {
    step = std::max<std::int64_t>(step, 0);
    const std::size_t piece = count_reached(levels.boundaries, step);
    if (piece == levels.boundaries.size()) return levels.values.back();
    const std::int64_t begin = piece == 0 ? 0 : levels.boundaries[piece - 1];
    const double x = detail::ratio(step - begin, levels.boundaries[piece] - begin);
    const double from = levels.values[piece], to = levels.values[piece + 1];
    return cosine ? detail::blend(from, to, detail::half_cosine(x)) : detail::blend(to, from, x);
  };
}

template <class Options>
void check_cycle(const Arguments& arguments, std::int64_t steps, double peak_value, const Options& options) {
  arguments.at_least("transition_steps", steps, 1)
      .finite("peak_value", peak_value)
      .fraction("pct_start", options.pct_start)
      .positive("div_factor", options.div_factor)
      .positive("final_div_factor", options.final_div_factor);
}

std::int64_t part_of(std::int64_t steps, double fraction) {
  const double part = fraction * static_cast<double>(steps);
  return part < static_cast<double>(steps) ? static_cast<std::int64_t>(part) : steps;
}

}  // namespace

Schedule piecewise_constant_schedule(double init_value, const PiecewiseScheduleOptions& options) {
  return [levels = accumulate_scales(Arguments("piecewise_constant_schedule"), init_value, options)](
             std::int64_t step) { return levels.values[count_reached(levels.boundaries, step)]; };
}

Schedule piecewise_interpolate_schedule(const std::string& interpolate_type, double init_value,
                                        const PiecewiseScheduleOptions& options) {
  const Arguments arguments("piecewise_interpolate_schedule");
  if (interpolate_type != "linear" && interpolate_type != "cosine") {
    arguments.refuse("interpolate_type", "'linear' or 'cosine'", "'" + interpolate_type + "'");
  }
  Levels levels = accumulate_scales(arguments, init_value, options);
  if (!levels.boundaries.empty()) arguments.at_least("boundaries_and_scales", levels.boundaries.front(), 0);
  return interpolate(std::move(levels), interpolate_type == "cosine");
}

Schedule linear_onecycle_schedule(std::int64_t transition_steps, double peak_value,
                                  const LinearOnecycleScheduleOptions& options) {
  const Arguments arguments("linear_onecycle_schedule");
  check_cycle(arguments, transition_steps, peak_value, options);
  arguments.fraction("pct_final", options.pct_final)
      .require(options.pct_final >= options.pct_start, "pct_final", "at least pct_start", options.pct_final);
  const double low = peak_value / options.div_factor;
  const std::int64_t fallen = part_of(transition_steps, options.pct_final);
  // As in optax, a cycle without a last phase falls straight from the peak by final_div_factor.
  const bool has_tail = fallen < transition_steps;
  const double end = (has_tail ? low : peak_value) / options.final_div_factor;
  return interpolate({{part_of(transition_steps, options.pct_start), fallen, transition_steps},
                      {low, peak_value, has_tail ? low : end, end}},
                     false);
}

Schedule cosine_onecycle_schedule(std::int64_t transition_steps, double peak_value,
                                  const CosineOnecycleScheduleOptions& options) {
  check_cycle(Arguments("cosine_onecycle_schedule"), transition_steps, peak_value, options);
  const double low = peak_value / options.div_factor;
  return interpolate({{part_of(transition_steps, options.pct_start), transition_steps},
                      {low, peak_value, low / options.final_div_factor}},
                     true);
}

Schedule join_schedules(const std::vector<Schedule>& schedules, const Steps& boundaries) {
  const Arguments arguments("join_schedules");
  if (schedules.empty()) arguments.refuse("schedules", "at least one schedule", "none");
  if (boundaries.size() + 1 != schedules.size()) {
    arguments.refuse("boundaries", fmt::format("one fewer than the {} schedules", schedules.size()),
                     std::to_string(boundaries.size()));
  }
  for (const Schedule& schedule : schedules) arguments.schedule("schedules", schedule);
  check_order(arguments, boundaries);
  return [=](std::int64_t step) {
    const std::size_t piece = count_reached(boundaries, step);
    return schedules[piece](piece == 0 ? step : detail::steps_since(step, boundaries[piece - 1]));
  };
}

Schedule piecewise_constant(const Steps& boundaries, const std::vector<double>& values) {
  const Arguments arguments("piecewise_constant");
  if (boundaries.empty()) arguments.refuse("boundaries", "at least one step", "none");
  if (values.size() != boundaries.size() + 1) {
    arguments.refuse("values", fmt::format("one more than the {} boundaries", boundaries.size()),
                     std::to_string(values.size()));
  }
  for (double value : values) arguments.finite("values", value);
  check_order(arguments, boundaries);
  return [=](std::int64_t step) {
    return values[std::lower_bound(boundaries.begin(), boundaries.end(), step) - boundaries.begin()];
  };
}

}  // namespace optx
