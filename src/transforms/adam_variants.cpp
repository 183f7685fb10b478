#include "optx/transforms/adam_variants.hpp"

#include <cmath>

#include "engine/definition.hpp"
#include "transforms/moments.hpp"
#include "transforms/rules/adam_variants.hpp"

namespace optx {

using namespace detail;

namespace {

template <class Options>
Arguments check_moments(const char* function, const Options& options) {
  return Arguments(function).decay("b1", options.b1).decay("b2", options.b2).non_negative("eps", options.eps);
}

template <class S>
S zero_moments(const TreeView& params) {
  return S{.mu = state_like(params), .nu = state_like(params)};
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

Transformation<ScaleByAmsgradState> scale_by_amsgrad(const ScaleByAmsgradOptions& options) {
  check_moments("scale_by_amsgrad", options)
      .non_negative("eps_root", options.eps_root)
      .float_dtype("mu_dtype", options.mu_dtype);
  return Stage<ScaleByAmsgradState>("scale_by_amsgrad")
      .init([=](const TreeView& params) {
        return ScaleByAmsgradState{.mu = state_like(params, 0, options.mu_dtype),
                                   .nu = state_like(params),
                                   .nu_max = state_like(params)};
      })
      .update([o = options](Updates& updates, ScaleByAmsgradState& state) {
        const std::int64_t t = ++state.count;
        const double mu_weight = o.bias_correction_mu ? debias_factor(o.b1, t) : 1;
        const double nu_weight = o.bias_correction_nu ? debias_factor(o.b2, t) : 1;
        updates.map(AmsgradRule{{}, o.b1, o.b2, o.eps, o.eps_root, mu_weight, nu_weight}, state.mu, state.nu,
                    state.nu_max);
      });
}

Transformation<ScaleByAdamState> scale_by_adamax(const ScaleByAdamaxOptions& options) {
  Arguments("scale_by_adamax")
      .decay("b1", options.b1)
      .fraction("b2", options.b2)
      .non_negative("eps", options.eps);
  return Stage<ScaleByAdamState>("scale_by_adamax")
      .init(&zero_moments<ScaleByAdamState>)
      .update([o = options](Updates& updates, ScaleByAdamState& state) {
        updates.map(AdamaxRule{{}, o.b1, o.b2, o.eps, debias_factor(o.b1, ++state.count)}, state.mu,
                    state.nu);
      });
}

Transformation<ScaleByBeliefState> scale_by_belief(const ScaleByBeliefOptions& options) {
  check_moments("scale_by_belief", options).non_negative("eps_root", options.eps_root);
  return Stage<ScaleByBeliefState>("scale_by_belief")
      .init(&zero_moments<ScaleByBeliefState>)
      .update([o = options](Updates& updates, ScaleByBeliefState& state) {
        const MeanWeights mean = mean_weights(o.b1, ++state.count, o.nesterov);
        const double nu_weight = debias_factor(o.b2, state.count);
        updates.map(BeliefRule{{}, o.b1, o.b2, o.eps, o.eps_root, mean.mu, mean.gradient, nu_weight},
                    state.mu, state.nu);
      });
}

Transformation<ScaleByAdamState> scale_by_yogi(const ScaleByYogiOptions& options) {
  check_moments("scale_by_yogi", options)
      .non_negative("eps_root", options.eps_root)
      .non_negative("initial_accumulator_value", options.initial_accumulator_value);
  return Stage<ScaleByAdamState>("scale_by_yogi")
      .init([start = options.initial_accumulator_value](const TreeView& params) {
        return ScaleByAdamState{.mu = state_like(params, start), .nu = state_like(params, start)};
      })
      .update([o = options](Updates& updates, ScaleByAdamState& state) {
        const std::int64_t t = ++state.count;
        updates.map(
            YogiRule{{}, o.b1, o.b2, o.eps, o.eps_root, debias_factor(o.b1, t), debias_factor(o.b2, t)},
            state.mu, state.nu);
      });
}

Transformation<ScaleByAdamState> scale_by_radam(const ScaleByRadamOptions& options) {
  // Below 4 the root in r has a negative argument.
  check_moments("scale_by_radam", options)
      .non_negative("eps_root", options.eps_root)
      .require(options.threshold >= 4, "threshold", "at least 4", options.threshold);
  return Stage<ScaleByAdamState>("scale_by_radam")
      .init(&zero_moments<ScaleByAdamState>)
      .update([o = options](Updates& updates, ScaleByAdamState& state) {
        const std::int64_t t = ++state.count;
        const MeanWeights mean = mean_weights(o.b1, t, o.nesterov);
        // Adam with a denominator of 1, until the second moment is trusted.
        AdamRule rule{{}, o.b1, o.b2, 1, 0, mean.mu, mean.gradient, 0};
        if (const std::optional<double> r = rectifier(o.b2, t, o.threshold))
          rule = {
              {}, o.b1, o.b2, o.eps, o.eps_root, *r * mean.mu, *r * mean.gradient, debias_factor(o.b2, t)};
        updates.map(rule, state.mu, state.nu);
      });
}

}  // namespace optx
