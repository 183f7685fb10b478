#include "optx/optimizers/dadapt.hpp"

#include <cmath>

#include "compose/common.hpp"
#include "compose/own_steps.hpp"
#include "compose/rates.hpp"
#include "optimizers/rate_free/rules.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

Transformation<DAdaptAdamWState> dadapt_adamw(const ScalarOrSchedule& learning_rate,
                                              const DadaptAdamwOptions& options) {
  const Arguments arguments("dadapt_adamw");
  arguments.decay("betas", options.betas[0])
      .decay("betas", options.betas[1])
      .non_negative("eps", options.eps)
      .positive("estim_lr0", options.estim_lr0);
  using S = DAdaptAdamWState;
  return whole_optimizer<S>("dadapt_adamw", learning_rate, options.weight_decay)
      .descends()
      .init([first = options.estim_lr0](const TreeView& params) {
        return S{average_like(params, Average::any_sign), average_like(params, Average::non_negative),
                 state_like(params), first};
      })
      .update([=](Updates& updates, S& state) {
        const double b1 = options.betas[0];
        const double b2 = options.betas[1];
        const double c = std::sqrt(b2);
        const double weight_decay = value_at(updates, "weight_decay", options.weight_decay, state.count);
        const double correction = adam_step_factor(b1, b2, state.count + 1);
        const double rate =
            state.estim_lr * rate_at(updates, learning_rate, state.count, state.ledger) * correction;
        const OwnSteps steps = OwnSteps::take(updates, state.ledger, ++state.count);

        map_rule(updates,
                 DadaptSumsRule{.b1 = b1, .b2 = b2, .root_of_b2 = c, .eps = options.eps, .rate = rate},
                 state.exp_avg, state.exp_avg_sq, state.grad_sum);
        const Sums sums =
            sums_in_place_of_update(updates, {values_of(the_update), magnitudes_of(state.grad_sum)});
        state.numerator_weighted =
            static_cast<double>(c * state.numerator_weighted + (1 - c) * rate * sums[0]);
        const auto proposed = static_cast<double>(state.numerator_weighted / ((1 - c) * sums[1]));
        if (std::isfinite(proposed) && proposed > state.estim_lr) state.estim_lr = proposed;

        const auto direction_at = [&](std::int64_t own) {
          return MomentRatioRule{.eps = options.eps, .weight = -adam_step_factor(b1, b2, own) / correction};
        };
        steps.map(direction_at, state.exp_avg, state.exp_avg_sq);
        if (weight_decay != 0) map_rule(updates, AddScaledRule{.factor = -rate * weight_decay}, parameters);
      });
}

}  // namespace optx
