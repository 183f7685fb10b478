#include "optx/optimizers/prodigy.hpp"

#include <cmath>

#include "compose/common.hpp"
#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "compose/rates.hpp"
#include "optimizers/rate_free/rules.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

Transformation<ProdigyState> prodigy(const ScalarOrSchedule& learning_rate, const ProdigyOptions& options) {
  const Arguments arguments("prodigy");
  arguments.decay("betas", options.betas[0])
      .decay("betas", options.betas[1])
      .fraction("beta3", options.beta3.value_or(0))
      .non_negative("eps", options.eps)
      .positive("estim_lr0", options.estim_lr0)
      .non_negative("estim_lr_coef", options.estim_lr_coef);
  return whole_optimizer<ProdigyState>("prodigy", learning_rate, options.weight_decay)
      .follows_loads(&ProdigyState::params0)
      .init([first = options.estim_lr0](const TreeView& params) {
        return ProdigyState{average_like(params, Average::any_sign),
                            average_like(params, Average::non_negative), state_like(params),
                            state_copy(params), first};
      })
      .update([=](Updates& updates, ProdigyState& state) {
        const double factor = rate_at(updates, learning_rate, state.count, state.ledger);
        const double weight_decay = value_at(updates, "weight_decay", options.weight_decay, state.count);
        const std::int64_t t = ++state.count;
        const auto [b1, b2] = options.betas;
        const double b3 = options.beta3.value_or(std::sqrt(b2));
        const double estimate = state.estim_lr;
        const double correction = adam_step_factor(b1, b2, t);
        const double rate = estimate * factor * correction;
        const OwnSteps steps = OwnSteps::take(updates, state.ledger, t);
        steps.start_from_params(state.params0);
        const double growth = estimate / options.estim_lr0;

        const ProdigySumsRule rule{.b1 = b1,
                                   .b2 = b2,
                                   .b3 = b3,
                                   .estimate = estimate,
                                   .sum_weight = growth * (options.safeguard_warmup ? estimate : rate)};
        map_rule(updates, rule, parameters, state.params0, state.exp_avg, state.exp_avg_sq, state.grad_sum);
        const Sums sums =
            sums_in_place_of_update(updates, {values_of(the_update), magnitudes_of(state.grad_sum)});
        state.numerator_weighted =
            static_cast<double>(b3 * state.numerator_weighted + growth * rate * sums[0]);
        const auto proposed = static_cast<double>(options.estim_lr_coef * state.numerator_weighted / sums[1]);
        if (std::isfinite(proposed) && proposed > estimate) state.estim_lr = proposed;

        // The weight replaces the bias correction in the rate with the leaf's own.
        const auto direction_at = [&, &betas = options.betas](std::int64_t own) {
          return MomentRatioRule{.eps = state.estim_lr * options.eps,
                                 .weight = adam_step_factor(betas[0], betas[1], own) / correction};
        };
        steps.map(direction_at, state.exp_avg, state.exp_avg_sq);
        if (weight_decay != 0) map_rule(updates, AddScaledRule{.factor = weight_decay}, parameters);
        updates.scale(-rate);
      });
}

}  // namespace optx
