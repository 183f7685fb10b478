#include "optx/optimizers/rms.hpp"

#include "compose/optimizer.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "support/arguments.hpp"

namespace optx {

using namespace detail;

GradientTransformation adagrad(const ScalarOrSchedule& learning_rate, const AdagradOptions& options) {
  return optimizer("adagrad", [&] {
    return Links{scale_by_rss(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adadelta(const std::optional<ScalarOrSchedule>& learning_rate,
                                const AdadeltaOptions& options) {
  const GradientTransformation chain = optimizer("adadelta", [&] {
    return Links{add_decayed_weights(options.weight_decay, {options.weight_decay_mask}),
                 scale_by_adadelta({options.rho, options.eps}), scale_by_learning_rate(learning_rate)};
  });
  const auto downhill = [](const StateView&) { return -1.0; };
  return learning_rate ? chain : with_default_rate(chain, 2, downhill, &Contents::negates);
}

GradientTransformation rmsprop(const ScalarOrSchedule& learning_rate, const RmspropOptions& options) {
  Arguments("rmsprop").fraction("momentum", options.momentum.value_or(0));
  const ScaleByRmsOptions rms{options.decay, options.eps, options.initial_scale, options.eps_in_sqrt,
                              options.bias_correction};
  return optimizer("rmsprop", [&] {
    return Links{
        options.centered ? GradientTransformation(scale_by_stddev(rms)) : scale_by_rms(rms),
        scale_by_learning_rate(learning_rate),
        options.momentum ? GradientTransformation(trace(*options.momentum, {options.nesterov})) : identity()};
  });
}

}  // namespace optx
