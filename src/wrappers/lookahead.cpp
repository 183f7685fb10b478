#include "optx/wrappers/lookahead.hpp"

#include "engine/record/definition.hpp"
#include "transforms/own_steps.hpp"
#include "transforms/tracking.hpp"
#include "wrappers/lookahead_rules.hpp"

#include "optx/wrappers/precision.hpp"
#include "tree/state_parts.hpp"

namespace optx {

using namespace detail;

namespace {

void restart_inner(const Definition& inner, Updates& updates, State& state) {
  // A half-typed leaf is shown as one, although its master weight stands in until the update ends.
  State fresh = inner.init(params_of(updates.scope(), [&](const Leaf& leaf) -> const TensorView& {
    const detail::Group& group = *leaf.group;
    return updates.scope().plan.view_of(
        group.stored && size_of(group.dtype) == 2 ? *group.stored : group.params, leaf);
  }));
  open_ledgers(inner, updates, erase(fresh));
  const std::vector<StatePart> before = parts_of(erase(state));
  const std::vector<StatePart> after = parts_of(erase(fresh));
  for (std::size_t i = 0; before.size() == after.size() && i < after.size(); ++i) {
    // The old ledgers know what comes before the lookahead.
    const Origin* origin = before[i].origin();
    if (origin != nullptr && after[i].origin() != nullptr && origin->leaves == after[i].origin()->leaves)
      after[i].ledger()->origin = before[i].ledger()->origin;
    // Master weights are the parameters, and not history to be forgotten.
    auto* old = before[i].as<MasterWeightsState>();
    auto* next = after[i].as<MasterWeightsState>();
    if (old == nullptr || next == nullptr) continue;
    updates.when_final([old, next](Updates& final) {
      final.flush();
      next->master = old->master;
      next->correction = old->correction;
      next->count = old->count;
    });
  }
  keep_for_update(updates.scope(), std::exchange(state, std::move(fresh)));  // Pending stages still use it.
}

/// Leaves that have had no gradient have nothing to be pulled back to.
void pull(Updates& updates, const OwnSteps& steps, Tree& slow, double slow_step_size) {
  std::size_t next = 0;
  InnerUpdates started(updates, [&](const Leaf&) { return steps[next++] > 1; });
  fill_absent(started);
  map_rule(updates, LookaheadRule{.slow_step_size = slow_step_size}, parameters, slow);
}

}  // namespace

Transformation<LookaheadState> lookahead(const GradientTransformation& inner, std::int64_t sync_period,
                                         double slow_step_size, const LookaheadOptions& options) {
  Arguments("lookahead")
      .at_least("sync_period", sync_period, 1)
      .non_negative("slow_step_size", slow_step_size);
  return Builder<LookaheadState>("lookahead")
      .wraps(inner)
      .needs_params()
      .mixes_rows()
      .defers()
      .notes_first_steps()
      .init([=](const TreeView& params) {
        return LookaheadState{inner.definition()->init(params), 0, state_copy_of(params)};
      })
      .check([](Updates& updates, LookaheadState& state) {
        require_count(updates, "steps_since_sync", state.steps_since_sync);
      })
      .update([=](Updates& updates, LookaheadState& state) {
        const OwnSteps steps = OwnSteps::take_uncounted(updates, state.ledger, state.steps_since_sync > 0);
        steps.start_from_params(state.slow, state.steps_since_sync == 0);
        run(inner, updates, state.inner_state);
        if (++state.steps_since_sync < sync_period) return;
        state.steps_since_sync = 0;
        move_when_final(updates, [steps, &slow = state.slow, slow_step_size](Updates& final) {
          pull(final, steps, slow, slow_step_size);
        });
        if (options.reset_state) restart_inner(*inner.definition(), updates, state.inner_state);
      });
}

}  // namespace optx
