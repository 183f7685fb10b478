#include "optx/transforms/sign.hpp"

#include "engine/definition.hpp"
#include "transforms/common.hpp"
#include "transforms/rules/sign.hpp"

namespace optx {

using namespace detail;

Transformation<EmptyState> scale_by_sign() {
  return Stage<EmptyState>("scale_by_sign").update([](Updates& updates, EmptyState&) {
    updates.map(SignRule{});
  });
}

Transformation<ScaleByLionState> scale_by_lion(const ScaleByLionOptions& options) {
  const Arguments arguments("scale_by_lion");
  arguments.fraction("b1", options.b1)
      .fraction("b2", options.b2)
      .float_dtype("mu_dtype", options.mu_dtype)
      .non_negative("smooth_beta", options.smooth_beta);
  const auto mode =
      static_cast<LionRule::Mode>(choice_of(arguments, "mode", options.mode, {"hard", "smooth", "refined"}));
  const LionRule rule{{}, options.b1, options.b2, options.smooth_beta, mode};
  return Stage<ScaleByLionState>("scale_by_lion")
      .init([dtype = options.mu_dtype](const TreeView& params) {
        return ScaleByLionState{.mu = state_like(params, 0, dtype)};
      })
      .update([=](Updates& updates, ScaleByLionState& state) {
        ++state.count;
        updates.map(rule, state.mu);
      });
}

Transformation<ScaleByRpropState> scale_by_rprop(double learning_rate, const ScaleByRpropOptions& options) {
  Arguments("scale_by_rprop")
      .non_negative("learning_rate", learning_rate)
      .fraction("eta_minus", options.eta_minus)
      .positive("eta_plus", options.eta_plus)
      .non_negative("min_step_size", options.min_step_size)
      .require(options.max_step_size >= options.min_step_size, "max_step_size", "at least min_step_size",
               options.max_step_size);
  const RpropRule rule{{}, options.eta_minus, options.eta_plus, options.min_step_size, options.max_step_size};
  return Stage<ScaleByRpropState>("scale_by_rprop")
      .init([=](const TreeView& params) {
        return ScaleByRpropState{state_like(params, learning_rate), state_like(params)};
      })
      .update([=](Updates& updates, ScaleByRpropState& state) {
        updates.map(rule, state.step_sizes, state.prev_updates);
      });
}

}  // namespace optx
