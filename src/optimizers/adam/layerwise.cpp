#include "optx/optimizers/layerwise.hpp"

#include <cmath>

#include "compose/common.hpp"
#include "compose/optimizer.hpp"
#include "compose/rates.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/novograd.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/trust_ratio.hpp"
#include "optx/transforms/weight_decay.hpp"

namespace optx {

using namespace detail;

GradientTransformation lars(const ScalarOrSchedule& learning_rate, const LarsOptions& options) {
  Arguments("lars").fraction("momentum", options.momentum);
  return optimizer("lars", [&] {
    return Links{
        add_decayed_weights(options.weight_decay, {options.weight_decay_mask}),
        masked(scale_by_trust_ratio({.trust_coefficient = options.trust_coefficient, .eps = options.eps}),
               options.trust_ratio_mask),
        scale_by_learning_rate(learning_rate), trace(options.momentum, {.nesterov = options.nesterov})};
  });
}

GradientTransformation fromage(const ScalarOrSchedule& learning_rate, const FromageOptions& options) {
  require_rate(Arguments("fromage"), "learning_rate", learning_rate);
  const auto rate = [=](std::int64_t step) {
    return learning_rate(step) / std::hypot(1.0, learning_rate(step));
  };
  const auto shrinkage = [=](std::int64_t step) { return 1 / std::hypot(1.0, learning_rate(step)) - 1; };
  return optimizer("fromage", [&] {
    return Links{scale_by_trust_ratio({.min_norm = options.min_norm}), detail::scale_by_fixed_rate(rate),
                 add_decayed_weights(shrinkage)};
  });
}

GradientTransformation novograd(const ScalarOrSchedule& learning_rate, const NovogradOptions& options) {
  return optimizer("novograd", [&] {
    return Links{
        scale_by_novograd({options.b1, options.b2, options.eps, options.eps_root, options.weight_decay}),
        scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
