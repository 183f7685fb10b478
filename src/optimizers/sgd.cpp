#include "optx/optimizers/sgd.hpp"

#include "optimizers/optimizer.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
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

}  // namespace optx
