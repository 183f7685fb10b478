#include "optx/transforms/tensorflow.hpp"

#include "engine/definition.hpp"
#include "transforms/moments.hpp"
#include "transforms/own_steps.hpp"
#include "transforms/rules/tensorflow.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByAdamState> scale_by_keras_adam(const ScaleByKerasAdamOptions& options) {
  Arguments("scale_by_keras_adam")
      .decay("b1", options.b1)
      .decay("b2", options.b2)
      .non_negative("eps", options.eps);
  return Stage<ScaleByAdamState>("scale_by_keras_adam")
      .facts({.rule = "adam"})
      .init([](const TreeView& params) {
        return ScaleByAdamState{.mu = state_like(params), .nu = state_like(params)};
      })
      .update([=](Updates& updates, ScaleByAdamState& state) {
        const auto rule_at = [&o = options](std::int64_t t) {
          return AdamRule{{}, o.b1, o.b2, o.eps, 0, adam_step_factor(o.b1, o.b2, t), 0, 1};
        };
        OwnSteps::take(updates, state.ledger, ++state.count).map(rule_at, state.mu, state.nu);
      });
}

Transformation<ScaleByRssState> scale_by_keras_rss(const ScaleByKerasRssOptions& options) {
  Arguments("scale_by_keras_rss")
      .non_negative("initial_accumulator_value", options.initial_accumulator_value)
      .non_negative("eps", options.eps);
  return Stage<ScaleByRssState>("scale_by_keras_rss")
      .init([=](const TreeView& params) {
        return ScaleByRssState{state_like(params, options.initial_accumulator_value)};
      })
      .update([=](Updates& updates, ScaleByRssState& state) {
        updates.map(KerasRssRule{{}, options.eps}, state.sum_of_squares);
      });
}

}  // namespace optx
