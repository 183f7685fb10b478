#include "optx/optimizers/adam.hpp"

#include "compose/optimizer.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/transforms/optimistic.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/trust_ratio.hpp"
#include "optx/transforms/weight_decay.hpp"

namespace optx {

using detail::Links;
using detail::optimizer;

namespace {

template <class Options>
GradientTransformation direction(const Options& o) {
  return scale_by_adam({o.b1, o.b2, o.eps, o.eps_root, o.mu_dtype, o.nesterov, o.nu_dtype, o.key});
}

template <class Options>
GradientTransformation undecayed(const char* name, const ScalarOrSchedule& rate, const Options& o) {
  return optimizer(name, [&] { return Links{direction(o), scale_by_learning_rate(rate)}; });
}

template <class Options>
GradientTransformation decayed(const char* name, const ScalarOrSchedule& rate, const Options& o) {
  return optimizer(name, [&] {
    return Links{direction(o), add_decayed_weights(o.weight_decay, {o.mask}), scale_by_learning_rate(rate)};
  });
}

}  // namespace

GradientTransformation adam(const ScalarOrSchedule& learning_rate, const AdamOptions& options) {
  return undecayed("adam", learning_rate, options);
}

GradientTransformation nadam(const ScalarOrSchedule& learning_rate, const NadamOptions& options) {
  return undecayed("nadam", learning_rate, options);
}

GradientTransformation adamw(const ScalarOrSchedule& learning_rate, const AdamwOptions& options) {
  return decayed("adamw", learning_rate, options);
}

GradientTransformation nadamw(const ScalarOrSchedule& learning_rate, const NadamwOptions& options) {
  return decayed("nadamw", learning_rate, options);
}

GradientTransformation lamb(const ScalarOrSchedule& learning_rate, const LambOptions& options) {
  return optimizer("lamb", [&] {
    return Links{scale_by_adam({options.b1, options.b2, options.eps, options.eps_root}),
                 add_decayed_weights(options.weight_decay, {options.mask}), scale_by_trust_ratio(),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation optimistic_adam_v2(const ScalarOrSchedule& learning_rate,
                                          const OptimisticAdamV2Options& options) {
  return optimizer("optimistic_adam_v2", [&] {
    return Links{scale_by_adam({options.b1, options.b2, options.eps, options.eps_root, options.mu_dtype,
                                options.nesterov}),
                 scale_by_optimistic_gradient({options.alpha, options.beta}),
                 scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
