#include "optx/transforms/averaging.hpp"

#include "engine/definition.hpp"
#include "engine/sweep.hpp"
#include "support/fail.hpp"
#include "transforms/rules/wrappers.hpp"
#include "transforms/tracking.hpp"

namespace optx {

using namespace detail;

namespace {

double decay_at(const Updates& updates, const ScalarOrSchedule& decay, std::int64_t step) {
  const double value = decay(step);
  if (!(value >= 0 && value <= 1))
    fail(updates.scope().where(), "expected a decay in [0, 1] at step {}, got {}", step, value);
  return value;
}

}  // namespace

Transformation<ParamsEmaState> params_ema(const ScalarOrSchedule& decay, const ParamsEmaOptions& options) {
  Arguments("params_ema").schedule("decay", decay).fraction("decay", decay.constant().value_or(0));
  return Stage<ParamsEmaState>("params_ema")
      .needs_params()
      .init([=](const TreeView& params) {
        return ParamsEmaState{.ema = options.debias ? state_copy_of(params) : state_like(params)};
      })
      .check([=](Updates& updates, ParamsEmaState& state) { decay_at(updates, decay, state.count); })
      .update([=](Updates& updates, ParamsEmaState& state) {
        double kept = decay_at(updates, decay, state.count++);
        state.total_weight = kept * state.total_weight + (1 - kept);
        if (options.debias && state.total_weight > 0) kept = 1 - (1 - kept) / state.total_weight;
        observe_all_leaves(updates, [&] { updates.map(ParamsEmaRule{{}, kept}, parameters, state.ema); });
      });
}

SwapInAverages::SwapInAverages(const TreeRef& params, const StateView& state)
    : params_(params), trained_(params.to_tree()) {
  state.find<ParamsEmaState>();  // Refuses a state that has none.
  try {
    for (const ParamsEmaState* each : state.find_all<ParamsEmaState>()) params_.copy_from(each->ema);
  } catch (const Error&) {
    params_.copy_from(trained_);
    throw;
  }
}

SwapInAverages::~SwapInAverages() {
  try {
    params_.copy_from(trained_);
  } catch (const Error&) {
    // The caller has replaced the parameters with others, so there is nothing to put back into.
  }
}

Tree incremental_update(const TreeView& new_tensors, const TreeView& old_tensors, double step_size) {
  Arguments("incremental_update").finite("step_size", step_size);
  OpenPlan plan("incremental_update", new_tensors, &old_tensors, nullptr, "new tensor");
  plan.updates().scale(step_size);
  plan.updates().map(AddScaledRule{{}, 1 - step_size}, parameters);
  Tree result = old_tensors.to_tree();
  TreeRef(result).copy_from(finish_into_tree(plan.scope(), false));
  return result;
}

Tree periodic_update(const TreeView& new_tensors, const TreeView& old_tensors, std::int64_t steps,
                     std::int64_t update_period) {
  Arguments("periodic_update").at_least("update_period", update_period, 1);
  const OpenPlan checked("periodic_update", new_tensors, &old_tensors, nullptr, "new tensor");
  return (steps % update_period == 0 ? new_tensors : old_tensors).to_tree();
}

}  // namespace optx
