#include "optx/transforms/plateau.hpp"

#include <algorithm>
#include <cmath>

#include "compose/common.hpp"
#include "compose/definition.hpp"

namespace optx {

using namespace detail;

namespace {

void judge_average(ReduceLROnPlateauState& state, const ReduceOnPlateauOptions& options) {
  const double average = std::exchange(state.avg_value, 0);
  const double best = state.best_value;
  const bool improved =
      std::isfinite(average) &&
      (!std::isfinite(best) || average < best - options.rtol * std::abs(best) - options.atol);
  state.count = 0;
  if (improved) state.best_value = average;
  if (state.cooldown_count > 0) {
    --state.cooldown_count;
    state.plateau_count = 0;
    return;
  }
  state.plateau_count = improved ? 0 : state.plateau_count + 1;
  if (!improved && state.plateau_count >= options.patience) {
    state.scale *= options.factor;
    state.plateau_count = 0;
    state.cooldown_count = options.cooldown;
  }
  state.scale = std::max(state.scale, options.min_scale);
}

}  // namespace

Transformation<ReduceLROnPlateauState> reduce_on_plateau(const ReduceOnPlateauOptions& options) {
  Arguments("reduce_on_plateau")
      .require(options.factor > 0 && options.factor < 1, "factor", "in (0, 1)", options.factor)
      .at_least("patience", options.patience, 0)
      .fraction("rtol", options.rtol)
      .non_negative("atol", options.atol)
      .require(options.rtol > 0 || options.atol > 0, "rtol", "above 0 when atol is 0", options.rtol)
      .at_least("cooldown", options.cooldown, 0)
      .at_least("accumulation_size", options.accumulation_size, 1)
      .non_negative("min_scale", options.min_scale);
  return Builder<ReduceLROnPlateauState>("reduce_on_plateau")
      .effect(Effect::trims)
      .needs_extra_args({"value"})
      .check([](Updates& updates, ReduceLROnPlateauState& state) {
        number_argument(updates, "value");
        require_count(updates, "plateau_count", state.plateau_count);
      })
      .update([=](Updates& updates, ReduceLROnPlateauState& state) {
        const auto earlier = static_cast<double>(state.count++);
        state.avg_value = (earlier * state.avg_value + number_argument(updates, "value")) / (earlier + 1);
        if (state.count >= options.accumulation_size) judge_average(state, options);
        updates.scale(state.scale);
      });
}

}  // namespace optx
