#include "optx/transforms/simplified_ademamix.hpp"

#include "compose/common.hpp"
#include "compose/optimizer.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleBySimplifiedAdEMAMixState> scale_by_simplified_ademamix(
    const ScaleBySimplifiedAdemamixOptions& options) {
  const Arguments arguments("scale_by_simplified_ademamix");
  arguments.fraction("b1", options.b1)
      .decay("b2", options.b2)
      .non_negative("eps", options.eps)
      .non_negative("eps_root", options.eps_root);
  require_rate(arguments, "alpha", options.alpha);
  using S = ScaleBySimplifiedAdEMAMixState;
  const auto next_alpha = [=](Updates& updates, S& state) {
    require_count(updates, "t", state.t);
    return value_at(updates, "alpha", options.alpha, state.t);
  };
  return Builder<S>("scale_by_simplified_ademamix")
      .init([](const TreeView& params) {
        return S{0, average_like(params, Average::any_sign), average_like(params, Average::non_negative)};
      })
      .check(next_alpha)
      .update([=](Updates& updates, S& state) {
        const auto rule_at = [&, alpha = next_alpha(updates, state)](std::int64_t t) {
          return SimplifiedAdemamixRule{.b1 = options.b1,
                                        .b2 = options.b2,
                                        .alpha = alpha,
                                        .eps = options.eps,
                                        .eps_root = options.eps_root,
                                        .n_weight = debias_factor(options.b2, t)};
        };
        OwnSteps::take(updates, state.ledger, ++state.t).map(rule_at, state.m, state.n);
      });
}

GradientTransformation simplified_ademamix(const ScalarOrSchedule& learning_rate,
                                           const SimplifiedAdemamixOptions& options) {
  return optimizer("simplified_ademamix", [&] {
    return Links{
        scale_by_simplified_ademamix({options.b1, options.b2, options.alpha, options.eps, options.eps_root}),
        add_decayed_weights(options.weight_decay, {options.mask}), scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
