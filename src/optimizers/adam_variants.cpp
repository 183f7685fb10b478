#include "optx/optimizers/adam_variants.hpp"

#include "compose/optimizer.hpp"
#include "optx/transforms/adan.hpp"
#include "optx/transforms/ademamix.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"

namespace optx {

using namespace detail;

GradientTransformation adabelief(const ScalarOrSchedule& learning_rate, const AdabeliefOptions& options) {
  return optimizer("adabelief", [&] {
    return Links{scale_by_belief(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adamax(const ScalarOrSchedule& learning_rate, const AdamaxOptions& options) {
  return optimizer("adamax", [&] {
    return Links{scale_by_adamax(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adamaxw(const ScalarOrSchedule& learning_rate, const AdamaxwOptions& options) {
  return optimizer("adamaxw", [&] {
    return Links{scale_by_adamax({options.b1, options.b2, options.eps}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adan(const ScalarOrSchedule& learning_rate, const AdanOptions& options) {
  return optimizer("adan", [&] {
    return Links{scale_by_adan({options.b1, options.b2, options.b3, options.eps, options.eps_root}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation ademamix(const ScalarOrSchedule& learning_rate, const AdemamixOptions& options) {
  return optimizer("ademamix", [&] {
    return Links{scale_by_ademamix({options.b1, options.b2, options.b3, options.alpha, options.eps,
                                    options.eps_root, options.mu_dtype}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation adopt(const ScalarOrSchedule& learning_rate, const AdoptOptions& options) {
  return optimizer("adopt", [&] {
    return Links{scale_by_adopt(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation amsgrad(const ScalarOrSchedule& learning_rate, const AmsgradOptions& options) {
  return optimizer("amsgrad", [&] {
    return Links{scale_by_amsgrad(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation radam(const ScalarOrSchedule& learning_rate, const RadamOptions& options) {
  return optimizer("radam", [&] {
    return Links{scale_by_radam(options), scale_by_learning_rate(learning_rate)};
  });
}

GradientTransformation yogi(const ScalarOrSchedule& learning_rate, const YogiOptions& options) {
  return optimizer("yogi", [&] {
    return Links{scale_by_yogi({options.b1, options.b2, options.eps}), scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
