#include "optx/transforms/adam_variants.hpp"

#include <cmath>

#include "compose/definition.hpp"
#include "compose/optimizer.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"
#include "optx/optimizers/adam_variants.hpp"
#include "optx/transforms/adan.hpp"
#include "optx/transforms/ademamix.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

namespace {

template <class Options>
Arguments check_moments(const char* function, const Options& options) {
  return Arguments(function).decay("b1", options.b1).decay("b2", options.b2).non_negative("eps", options.eps);
}

/// RAdam's r at step t, or none while the second moment is not trusted.
std::optional<double> rectifier(double b2, std::int64_t t, double threshold) {
  const double rho_inf = 2 / (1 - b2) - 1;
  const auto steps = static_cast<double>(t);
  const double rho = rho_inf - 2 * steps * std::pow(b2, steps) * debias_factor(b2, t);
  if (rho < threshold || rho <= 4) return std::nullopt;
  return std::sqrt((rho - 4) * (rho - 2) * rho_inf / ((rho_inf - 4) * (rho_inf - 2) * rho));
}

}  // namespace

Transformation<ScaleByAmsgradState> detail::amsgrad_stage(const ScaleByAmsgradOptions& options,
                                                          bool as_keras) {
  check_moments("scale_by_amsgrad", options)
      .non_negative("eps_root", options.eps_root)
      .float_dtype("mu_dtype", options.mu_dtype);
  const auto rule_at = [o = options, as_keras](std::int64_t t) {
    const double mu_weight = o.bias_correction_mu ? debias_factor(o.b1, t) : 1;
    const double nu_weight = o.bias_correction_nu ? debias_factor(o.b2, t) : 1;
    return as_keras ? AmsgradRule{.b1 = o.b1,
                                  .b2 = o.b2,
                                  .eps = o.eps,
                                  .eps_root = o.eps_root,
                                  .mu_weight = adam_step_factor(o.b1, o.b2, t),
                                  .nu_weight = 1}
                    : AmsgradRule{.b1 = o.b1,
                                  .b2 = o.b2,
                                  .eps = o.eps,
                                  .eps_root = o.eps_root,
                                  .mu_weight = mu_weight,
                                  .nu_weight = nu_weight};
  };
  return Builder<ScaleByAmsgradState>("scale_by_amsgrad")
      .init([=](const TreeView& params) {
        return ScaleByAmsgradState{.mu = average_like(params, Average::any_sign, 0, options.mu_dtype),
                                   .nu = average_like(params, Average::non_negative),
                                   .nu_max = average_like(params, Average::non_negative)};
      })
      .update([=](Updates& updates, ScaleByAmsgradState& state) {
        OwnSteps::take(updates, state.ledger, ++state.count).map(rule_at, state.mu, state.nu, state.nu_max);
      });
}

Transformation<ScaleByAmsgradState> scale_by_amsgrad(const ScaleByAmsgradOptions& options) {
  return amsgrad_stage(options, false);
}

Transformation<ScaleByAdamState> scale_by_adamax(const ScaleByAdamaxOptions& options) {
  Arguments("scale_by_adamax")
      .decay("b1", options.b1)
      .fraction("b2", options.b2)
      .non_negative("eps", options.eps);
  return with_moments<ScaleByAdamState>("scale_by_adamax", "adamax", 0, [o = options](std::int64_t t) {
    return AdamaxRule{.b1 = o.b1, .b2 = o.b2, .eps = o.eps, .mu_weight = debias_factor(o.b1, t)};
  });
}

Transformation<ScaleByBeliefState> scale_by_belief(const ScaleByBeliefOptions& options) {
  check_moments("scale_by_belief", options).non_negative("eps_root", options.eps_root);
  return with_moments<ScaleByBeliefState>(
      "scale_by_belief", {}, 0, [options](std::int64_t t) { return debiased_rule<BeliefRule>(options, t); });
}

Transformation<ScaleByAdamState> scale_by_yogi(const ScaleByYogiOptions& options) {
  check_moments("scale_by_yogi", options)
      .non_negative("eps_root", options.eps_root)
      .non_negative("initial_accumulator_value", options.initial_accumulator_value);
  const double start = options.initial_accumulator_value;
  return with_moments<ScaleByAdamState>("scale_by_yogi", "yogi", start, [o = options](std::int64_t t) {
    return YogiRule{.b1 = o.b1,
                    .b2 = o.b2,
                    .eps = o.eps,
                    .eps_root = o.eps_root,
                    .mu_weight = debias_factor(o.b1, t),
                    .nu_weight = debias_factor(o.b2, t)};
  });
}

Transformation<ScaleByAdamState> scale_by_radam(const ScaleByRadamOptions& options) {
  // Below 4 the root in r has a negative argument.
  check_moments("scale_by_radam", options)
      .non_negative("eps_root", options.eps_root)
      .require(options.threshold >= 4, "threshold", "at least 4", options.threshold);
  return with_moments<ScaleByAdamState>("scale_by_radam", "adam", 0, [o = options](std::int64_t t) {
    const MeanWeights mean = mean_weights(o.b1, t, o.nesterov);
    const std::optional<double> r = rectifier(o.b2, t, o.threshold);
    // Adam with a denominator of 1, until the second moment is trusted.
    if (!r)
      return AdamRule{.b1 = o.b1,
                      .b2 = o.b2,
                      .eps = 1,
                      .eps_root = 0,
                      .mu_weight = mean.mu,
                      .gradient_weight = mean.gradient,
                      .nu_weight = 0};
    return AdamRule{.b1 = o.b1,
                    .b2 = o.b2,
                    .eps = o.eps,
                    .eps_root = o.eps_root,
                    .mu_weight = *r * mean.mu,
                    .gradient_weight = *r * mean.gradient,
                    .nu_weight = debias_factor(o.b2, t)};
  });
}

GradientTransformation adabelief(const ScalarOrSchedule& learning_rate, const AdabeliefOptions& options) {
  return optimizer("adabelief", [&] {
    return Links{scale_by_belief(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adamax(const ScalarOrSchedule& learning_rate, const AdamaxOptions& options) {
  return optimizer("adamax", [&] {
    return Links{scale_by_adamax(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adamaxw(const ScalarOrSchedule& learning_rate, const AdamaxwOptions& options) {
  return optimizer("adamaxw", [&] {
    return Links{scale_by_adamax({options.b1, options.b2, options.eps}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adan(const ScalarOrSchedule& learning_rate, const AdanOptions& options) {
  return optimizer("adan", [&] {
    return Links{scale_by_adan({options.b1, options.b2, options.b3, options.eps, options.eps_root}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation ademamix(const ScalarOrSchedule& learning_rate, const AdemamixOptions& options) {
  return optimizer("ademamix", [&] {
    return Links{scale_by_ademamix({options.b1, options.b2, options.b3, options.alpha, options.eps,
                                    options.eps_root, options.mu_dtype}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adopt(const ScalarOrSchedule& learning_rate, const AdoptOptions& options) {
  return optimizer("adopt", [&] {
    return Links{scale_by_adopt(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation amsgrad(const ScalarOrSchedule& learning_rate, const AmsgradOptions& options) {
  return optimizer("amsgrad", [&] {
    return Links{scale_by_amsgrad(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation radam(const ScalarOrSchedule& learning_rate, const RadamOptions& options) {
  return optimizer("radam", [&] {
    return Links{scale_by_radam(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation yogi(const ScalarOrSchedule& learning_rate, const YogiOptions& options) {
  return optimizer("yogi", [&] {
    return Links{scale_by_yogi({options.b1, options.b2, options.eps}), scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
