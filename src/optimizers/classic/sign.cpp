#include "optx/transforms/sign.hpp"

#include "compose/common.hpp"
#include "compose/definition.hpp"
#include "compose/optimizer.hpp"
#include "optimizers/classic/rules.hpp"
#include "optx/optimizers/sign.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "support/arguments.hpp"

namespace optx {

using namespace detail;

Transformation<EmptyState> scale_by_sign() {
  return Builder<EmptyState>("scale_by_sign").update([](Updates& updates, EmptyState&) {
    map_rule(updates, SignRule{});
  });
}

Transformation<ScaleByLionState> scale_by_lion(const ScaleByLionOptions& options) {
  const Arguments arguments("scale_by_lion");
  arguments.fraction("b1", options.b1)
      .fraction("b2", options.b2)
      .float_dtype("mu_dtype", options.mu_dtype)
      .non_negative("smooth_beta", options.smooth_beta);
  const auto mode =
      static_cast<LionRule::Mode>(choice_of(arguments, "mode", options.mode, {"hard", "smooth", "refined"}));
  const LionRule rule{.b1 = options.b1, .b2 = options.b2, .smooth_beta = options.smooth_beta, .mode = mode};
  return Builder<ScaleByLionState>("scale_by_lion")
      .init([dtype = options.mu_dtype](const TreeView& params) {
        return ScaleByLionState{.mu = average_like(params, Average::any_sign, 0, dtype)};
      })
      .update([=](Updates& updates, ScaleByLionState& state) {
        ++state.count;
        map_rule(updates, rule, state.mu);
      });
}

Transformation<ScaleByRpropState> scale_by_rprop(double learning_rate, const ScaleByRpropOptions& options) {
  Arguments("scale_by_rprop")
      .non_negative("learning_rate", learning_rate)
      .fraction("eta_minus", options.eta_minus)
      .positive("eta_plus", options.eta_plus)
      .non_negative("min_step_size", options.min_step_size)
      .require(options.max_step_size >= options.min_step_size, "max_step_size", "at least min_step_size",
               options.max_step_size);
  const RpropRule rule{.eta_minus = options.eta_minus,
                       .eta_plus = options.eta_plus,
                       .min_step = options.min_step_size,
                       .max_step = options.max_step_size};
  return Builder<ScaleByRpropState>("scale_by_rprop")
      .init([=](const TreeView& params) {
        return ScaleByRpropState{state_like(params, learning_rate), state_like(params)};
      })
      .update([=](Updates& updates, ScaleByRpropState& state) {
        map_rule(updates, rule, state.step_sizes, state.prev_updates);
      });
}

GradientTransformation sign_sgd(const ScalarOrSchedule& learning_rate) {
  return optimizer("sign_sgd", [&] { return Links{scale_by_sign(), scale_by_learning_rate(learning_rate)}; });
}

GradientTransformation signum(const ScalarOrSchedule& learning_rate, const SignumOptions& options) {
  Arguments("signum").fraction("beta", options.beta);
  return optimizer("signum", [&] {
    return Links{ema(options.beta, {false, options.accumulator_dtype}), scale_by_sign(),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation lion(const ScalarOrSchedule& learning_rate, const LionOptions& options) {
  return optimizer("lion", [&] {
    return Links{scale_by_lion({options.b1, options.b2, options.mu_dtype}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation rprop(double learning_rate, const RpropOptions& options) {
  return optimizer("rprop", [&] { return Links{scale_by_rprop(learning_rate, options), scale(-1)}; });
}

}  // namespace optx
