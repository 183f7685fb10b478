#include "optx/transforms/tensorflow.hpp"

#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByAdamState> scale_by_keras_adam(const ScaleByKerasAdamOptions& options) {
  Arguments("scale_by_keras_adam")
      .decay("b1", options.b1)
      .decay("b2", options.b2)
      .non_negative("eps", options.eps);
  return Builder<ScaleByAdamState>("scale_by_keras_adam")
      .facts({.rule = "adam"})
      .init([](const TreeView& params) {
        return ScaleByAdamState{.mu = average_like(params, Average::any_sign),
                                .nu = average_like(params, Average::non_negative)};
      })
      .update([=](Updates& updates, ScaleByAdamState& state) {
        const auto rule_at = [&o = options](std::int64_t t) {
          return AdamRule{.b1 = o.b1,
                          .b2 = o.b2,
                          .eps = o.eps,
                          .eps_root = 0,
                          .mu_weight = adam_step_factor(o.b1, o.b2, t),
                          .gradient_weight = 0,
                          .nu_weight = 1};
        };
        OwnSteps::take(updates, state.ledger, ++state.count).map(rule_at, state.mu, state.nu);
      });
}

Transformation<ScaleByRssState> scale_by_keras_rss(const ScaleByKerasRssOptions& options) {
  Arguments("scale_by_keras_rss")
      .non_negative("initial_accumulator_value", options.initial_accumulator_value)
      .non_negative("eps", options.eps);
  return Builder<ScaleByRssState>("scale_by_keras_rss")
      .init([=](const TreeView& params) {
        return ScaleByRssState{state_like(params, options.initial_accumulator_value)};
      })
      .update([=](Updates& updates, ScaleByRssState& state) {
        map_rule(updates, KerasRssRule{.eps = options.eps}, state.sum_of_squares);
      });
}

}  // namespace optx
