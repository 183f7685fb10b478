#include "optx/wrappers/lookahead.hpp"

#include "engine/definition.hpp"
#include "transforms/rules/wrappers.hpp"
#include "transforms/tracking.hpp"

namespace optx {

using namespace detail;

Transformation<LookaheadState> lookahead(const GradientTransformation& inner, std::int64_t sync_period,
                                         double slow_step_size, const LookaheadOptions& options) {
  Arguments("lookahead")
      .at_least("sync_period", sync_period, 1)
      .non_negative("slow_step_size", slow_step_size);
  return Stage<LookaheadState>("lookahead")
      .wraps(inner)
      .needs_params()
      .mixes_rows()
      .init([=](const TreeView& params) {
        return LookaheadState{inner.definition()->init(params), 0, state_copy_of(params)};
      })
      .check([](Updates& updates, LookaheadState& state) {
        require_count(updates, "steps_since_sync", state.steps_since_sync);
      })
      .update([=](Updates& updates, LookaheadState& state) {
        run(inner, updates, state.inner_state);
        if (++state.steps_since_sync < sync_period) return;
        state.steps_since_sync = 0;
        fill_absent(updates);
        updates.map(LookaheadRule{{}, slow_step_size}, parameters, state.slow);
        if (!options.reset_state) return;
        updates.flush();
        state.inner_state = inner.definition()->init(updates.params());
      });
}

}  // namespace optx
