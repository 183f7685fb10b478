#include "optx/transforms/adam.hpp"

#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "stages/moments.hpp"
#include "transforms/adam_rules.hpp"

namespace optx {

using detail::debias_factor;

Transformation<ScaleByAdamState> scale_by_adam(const ScaleByAdamOptions& options) {
  detail::Arguments("scale_by_adam")
      .decay("b1", options.b1)
      .decay("b2", options.b2)
      .non_negative("eps", options.eps)
      .non_negative("eps_root", options.eps_root)
      .float_dtype("mu_dtype", options.mu_dtype)
      .float_dtype("nu_dtype", options.nu_dtype);
  // f16 is 0 below 6e-8, where the squares of ordinary gradients lie.
  const std::optional<DType> nu_dtype = options.nu_dtype == DType::f16 ? DType::bf16 : options.nu_dtype;
  return detail::Builder<ScaleByAdamState>("scale_by_adam")
      .facts({.rule = "adam"})
      .init([=](const TreeView& params) {
        return ScaleByAdamState{.mu = average_like(params, Average::any_sign, 0, options.mu_dtype),
                                .nu = average_like(params, Average::non_negative, 0, nu_dtype)};
      })
      .update([=](Updates& updates, ScaleByAdamState& state) {
        const auto rule_at = [&o = options](std::int64_t t) {
          const detail::MeanWeights mean = detail::mean_weights(o.b1, t, o.nesterov);
          return detail::AdamRule{.b1 = o.b1,
                                  .b2 = o.b2,
                                  .eps = o.eps,
                                  .eps_root = o.eps_root,
                                  .mu_weight = mean.mu,
                                  .gradient_weight = mean.gradient,
                                  .nu_weight = debias_factor(o.b2, t)};
        };
        ++state.count;
        detail::InnerUpdates own(updates);
        if (size_of(options.nu_dtype.value_or(DType::f32)) == 2) {
          own.scope().seed = detail::seed_for(options.key, state.count, "scale_by_adam");
          own.scope().stochastic = true;
        }
        detail::OwnSteps::take(own, state.ledger, state.count).map(rule_at, state.mu, state.nu);
      });
}

}  // namespace optx
