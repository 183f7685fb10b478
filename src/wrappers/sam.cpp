#include "optx/wrappers/sam.hpp"

#include "engine/record/masters.hpp"
#include "optx/wrappers/precision.hpp"
#include "support/fail.hpp"
#include "transforms/common.hpp"
#include "transforms/line.hpp"
#include "transforms/tracking.hpp"
#include "tree/surroundings.hpp"
#include "wrappers/mechanize_rules.hpp"
#include "wrappers/restart.hpp"
#include "wrappers/sam_rules.hpp"

namespace optx {

using namespace detail;

namespace {

/// What the inner transformation puts off, as lookahead does, must not see what is then made of its update.
void run_to_the_end(const GradientTransformation& inner, Updates& updates, State& state) {
  const std::size_t first = updates.scope().plan.deferred.size();
  run(inner, updates, state);
  finish_deferred(updates.scope().plan, first);
}

struct HiddenRates : Surrounded {
  HiddenRates() { surroundings().hides_rates = true; }
};

struct Sam {
  GradientTransformation optimizer;
  GradientTransformation adversary;
  SamOptions options;

  SAMState first_state(const TreeView& params) const {
    SAMState state{0, optimizer.definition()->init(params), adversary.definition()->init(params),
                   options.opaque_mode ? Tree() : state_copy_of(params)};
    // They would add the way back to weights that never went uphill.
    for (const MasterWeightsState* inner : StateView(state).find_all<MasterWeightsState>()) {
      for (const Tree* kept : {&inner->master, &inner->correction}) {
        for_each_tensor(*kept, [](const Path& path, const TensorView&) {
          fail("sam", "expected the master weights of {} to be kept around sam, got master_weights inside it",
               path.quoted());
        });
      }
    }
    return state;
  }

  void check(Updates& updates, SAMState& state) const {
    require_count(updates, "steps_since_sync", state.steps_since_sync);
    options.opaque_mode ? void(callback_argument(updates, "grad_fn"))
                        : void(bind_mirror(updates.scope(), state.cache, "cache"));
  }

  void take_one_gradient(Updates& updates, SAMState& state) const {
    if (options.sync_period == 1) return run(optimizer, updates, state.opt_state);
    if (state.steps_since_sync == 0)
      observe_all_leaves(updates, [&] { map_rule(updates, CopyParamRule{}, parameters, state.cache); });
    if (++state.steps_since_sync < options.sync_period) {
      const HiddenRates hidden;
      run_to_the_end(adversary, updates, state.adv_state);
      return updates.scale(-1);
    }
    state.steps_since_sync = 0;
    const Column cache = bind_mirror(updates.scope(), state.cache);
    {
      const OtherParams as_cached(updates.scope(), cache);
      run_to_the_end(optimizer, updates, state.opt_state);
    }
    fill_absent(updates);  // A leaf may have gone uphill on an earlier gradient.
    map_rule(updates, AnchorRule{.scale = 1, .share = 1}, parameters, cache);
  }

  void take_whole_round(Updates& updates, SAMState& state) const {
    Tree grads = updates.to_tree();
    Tree moved = updates.params().to_tree();
    Tree point = all_params(updates.scope().plan).to_tree();
    for (std::int64_t step = 1; step < options.sync_period; ++step) {
      const HiddenRates hidden;
      const TreeView before = moved;
      moved = add(
          moved, update(adversary.definition(), grads, erase(state.adv_state), &before, updates.extra_args()),
          -1);
      TreeRef(point).copy_from(moved);
      Tree found = zeros_like(point);
      callback_argument(updates, "grad_fn")(point, found);
      TreeRef(grads).copy_from(found);
    }
    updates.assign(std::move(grads));
    run(optimizer, updates, state.opt_state);
  }
};

}  // namespace

Transformation<SAMState> sam(const GradientTransformation& optimizer,
                             const GradientTransformation& adv_optimizer, const SamOptions& options) {
  Arguments("sam").at_least("sync_period", options.sync_period, 1);
  const Sam rounds{optimizer, adv_optimizer, options};
  Builder<SAMState> stage("sam");
  if (options.opaque_mode) stage.needs_extra_args({"grad_fn"}).needs_all_leaves();
  return stage.contains(optimizer, "optimizer")
      .contains(adv_optimizer, "adv_optimizer")
      .needs_params()
      .mixes_rows()
      .init(std::bind_front(&Sam::first_state, rounds))
      .check(std::bind_front(&Sam::check, rounds))
      .links([=](Updates& updates, SAMState& state, LinkVisitor visit) {
        visit("optimizer", optimizer.definition(), updates, erase(state.opt_state));
        const HiddenRates hidden;
        visit("adv_optimizer", adv_optimizer.definition(), updates, erase(state.adv_state));
      })
      .update([rounds](Updates& updates, SAMState& state) {
        rounds.options.opaque_mode ? rounds.take_whole_round(updates, state)
                                   : rounds.take_one_gradient(updates, state);
        if (state.steps_since_sync == 0 && rounds.options.reset_state)
          restart_inner(*rounds.adversary.definition(), updates, state.adv_state);
      });
}

}  // namespace optx
