#include "optx/optimizers/sign.hpp"

#include "compose/optimizer.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "support/arguments.hpp"

namespace optx {

using namespace detail;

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
