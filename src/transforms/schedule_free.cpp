#include "optx/transforms/schedule_free.hpp"

#include <algorithm>
#include <cmath>

#include "engine/definition.hpp"
#include "engine/sweep.hpp"
#include "support/fail.hpp"
#include "transforms/common.hpp"
#include "transforms/rules/schedule_free.hpp"

namespace optx {

using namespace detail;

Transformation<ScheduleFreeState> schedule_free(const GradientTransformation& base_optimizer,
                                                const ScalarOrSchedule& learning_rate,
                                                const ScheduleFreeOptions& options) {
  const Arguments arguments("schedule_free");
  require_rate(arguments, "learning_rate", learning_rate);
  arguments.require(options.b1 > 0 && options.b1 <= 1, "b1", "in (0, 1]", options.b1)
      .non_negative("weight_lr_power", options.weight_lr_power)
      .float_dtype("state_dtype", options.state_dtype);
  using S = ScheduleFreeState;
  const auto next_max_lr = [=](Updates& updates, const S& state) {
    require_count(updates, "step_count", state.step_count);
    return std::max(state.max_lr, value_at(updates, "learning_rate", learning_rate, state.step_count));
  };
  return Stage<S>("schedule_free")
      .needs_params()
      .contains(base_optimizer, "base_optimizer")
      .init([=](const TreeView& params) {
        return S{.b1 = options.b1,
                 .base_optimizer_state = base_optimizer.definition()->init(params),
                 .z = state_copy(params, options.state_dtype)};
      })
      .check(next_max_lr)
      .links([=](Updates& updates, S& state, LinkVisitor visit) {
        visit({}, base_optimizer.definition(), updates, erase(state.base_optimizer_state));
      })
      .notes([](Updates& updates, S&, NoteVisitor note) { note(updates, {"schedule_free"}); })
      .update([=](Updates& updates, S& state) {
        run(base_optimizer, updates, state.base_optimizer_state);
        state.b1 = options.b1;
        state.max_lr = next_max_lr(updates, state);
        const double weight = std::pow(state.max_lr, options.weight_lr_power);
        state.weight_sum += weight;
        const double share = state.weight_sum > 0 ? weight / state.weight_sum : 0;
        SeededUpdates(updates, 0, state.step_count++, "schedule_free")
            .map(ScheduleFreeRule{{}, options.b1, share, options.state_dtype.value_or(DType::f32)},
                 parameters, state.z);
      });
}

Tree schedule_free_eval_params(const StateView& state, const TreeView& params) {
  constexpr std::string_view kName = "schedule_free_eval_params";
  const std::vector<const ScheduleFreeState*> groups = state.find_all<ScheduleFreeState>();
  if (groups.empty()) fail(kName, "expected a state that holds a ScheduleFreeState, got one without");
  Tree average = params.to_tree();
  const TreeView target = average;
  for (const ScheduleFreeState* group : groups) {
    // x = p + (1 - 1 / b1) (z - p)
    const TreeView z = group->z;
    OpenPlan plan(kName, z, &target, nullptr, "iterate");
    plan.updates().map(AddScaledRule{{}, -1}, parameters);
    plan.updates().scale(1 - 1 / group->b1);
    finish_in_place(plan.scope());
  }
  return average;
}

}  // namespace optx
