#include "optx/optimizers/sgd.hpp"

#include "compose/common.hpp"
#include "compose/optimizer.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/noise.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/step_size.hpp"
#include "support/arguments.hpp"

namespace optx {

using detail::Links;
using detail::optimizer;

GradientTransformation sgd(const ScalarOrSchedule& learning_rate, const SgdOptions& options) {
  detail::Arguments("sgd").fraction("momentum", options.momentum.value_or(0));
  return optimizer("sgd", [&] {
    return Links{options.momentum ? GradientTransformation(trace(
                                        *options.momentum, {options.nesterov, options.accumulator_dtype}))
                                  : identity(),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation noisy_sgd(const ScalarOrSchedule& learning_rate, const NoisySgdOptions& options) {
  return optimizer("noisy_sgd", [&] {
    return Links{add_noise(options.eta, options.gamma, {options.key}), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation polyak_sgd(const PolyakSgdOptions& options) {
  detail::require_rate(detail::Arguments("polyak_sgd"), "scaling", options.scaling);
  return optimizer("polyak_sgd", [&] {
    return Links{sgd(options.scaling),
                 scale_by_polyak({options.f_min, options.max_learning_rate, options.eps, options.variant})};
  });
}

GradientTransformation optimistic_gradient_descent(const ScalarOrSchedule& learning_rate,
                                                   const OptimisticGradientDescentOptions& options) {
  return optimizer("optimistic_gradient_descent", [&] {
    return Links{scale_by_optimistic_gradient(options), scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
