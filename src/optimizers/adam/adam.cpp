#include "optx/transforms/adam.hpp"

#include "compose/definition.hpp"
#include "compose/optimizer.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/transforms/optimistic.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/trust_ratio.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "stages/moments.hpp"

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
        const auto rule_at = [&](std::int64_t t) {
          return detail::debiased_rule<detail::AdamRule>(options, t);
        };
        ++state.count;
        detail::InnerUpdates own(updates);
        if (size_of(options.nu_dtype.value_or(DType::f32)) == 2) {
          scope_of(own).seed = detail::seed_for(options.key, state.count, "scale_by_adam");
          scope_of(own).stochastic = true;
        }
        detail::OwnSteps::take(own, state.ledger, state.count).map(rule_at, state.mu, state.nu);
      });
}

using detail::Links;
using detail::optimizer;

namespace {

template <class Options>
GradientTransformation direction(const Options& o) {
  return scale_by_adam({o.b1, o.b2, o.eps, o.eps_root, o.mu_dtype, o.nesterov, o.nu_dtype, o.key});
}

template <class Options>
GradientTransformation undecayed(const char* name, const ScalarOrSchedule& rate, const Options& o) {
  return optimizer(name, [&] { return Links{direction(o), scale_by_learning_rate(rate)}; });
}

template <class Options>
GradientTransformation decayed(const char* name, const ScalarOrSchedule& rate, const Options& o) {
  return optimizer(name, [&] {
    return Links{direction(o), add_decayed_weights(o.weight_decay, {o.mask}), scale_by_learning_rate(rate)};
  });
}

}  // namespace

GradientTransformation adam(const ScalarOrSchedule& learning_rate, const AdamOptions& options) {
  return undecayed("adam", learning_rate, options);
}

GradientTransformation nadam(const ScalarOrSchedule& learning_rate, const NadamOptions& options) {
  return undecayed("nadam", learning_rate, options);
}

GradientTransformation adamw(const ScalarOrSchedule& learning_rate, const AdamwOptions& options) {
  return decayed("adamw", learning_rate, options);
}

GradientTransformation nadamw(const ScalarOrSchedule& learning_rate, const NadamwOptions& options) {
  return decayed("nadamw", learning_rate, options);
}

GradientTransformation lamb(const ScalarOrSchedule& learning_rate, const LambOptions& options) {
  return optimizer("lamb", [&] {
    return Links{scale_by_adam({options.b1, options.b2, options.eps, options.eps_root}),
                 add_decayed_weights(options.weight_decay, {options.mask}), scale_by_trust_ratio(),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation optimistic_adam_v2(const ScalarOrSchedule& learning_rate,
                                          const OptimisticAdamV2Options& options) {
  return optimizer("optimistic_adam_v2", [&] {
    return Links{scale_by_adam({options.b1, options.b2, options.eps, options.eps_root, options.mu_dtype,
                                options.nesterov}),
                 scale_by_optimistic_gradient({options.alpha, options.beta}),
                 scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
