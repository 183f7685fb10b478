#include "optx/transforms/adam.hpp"

#include "engine/definition.hpp"
#include "transforms/moments.hpp"
#include "transforms/rules/adam.hpp"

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
  return detail::Stage<ScaleByAdamState>("scale_by_adam")
      .init([=](const TreeView& params) {
        return ScaleByAdamState{.mu = state_like(params, 0, options.mu_dtype),
                                .nu = state_like(params, 0, options.nu_dtype)};
      })
      .update([=](Updates& updates, ScaleByAdamState& state) {
        const std::int64_t t = ++state.count;
        const detail::MeanWeights mean = detail::mean_weights(options.b1, t, options.nesterov);
        const detail::AdamRule rule{{},
                                    options.b1,
                                    options.b2,
                                    options.eps,
                                    options.eps_root,
                                    mean.mu,
                                    mean.gradient,
                                    debias_factor(options.b2, t)};
        if (size_of(options.nu_dtype.value_or(DType::f32)) > 2) return updates.map(rule, state.mu, state.nu);
        detail::SeededUpdates rounding(updates, options.key, t, "scale_by_adam");
        rounding.scope().stochastic = true;
        rounding.map(rule, state.mu, state.nu);
      });
}

}  // namespace optx
