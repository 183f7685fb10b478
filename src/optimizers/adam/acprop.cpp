#include "optx/transforms/acprop.hpp"

#include "compose/optimizer.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByBeliefState> scale_by_acprop(const ScaleByAcpropOptions& options) {
  Arguments("scale_by_acprop")
      .fraction("b1", options.b1)
      .decay("b2", options.b2)
      .non_negative("eps", options.eps)
      .non_negative("eps_root", options.eps_root);
  return with_moments<ScaleByBeliefState>("scale_by_acprop", "acprop", 0, [=](std::int64_t t) {
    return AcpropRule{.b1 = options.b1,
                      .b2 = options.b2,
                      .eps = options.eps,
                      .eps_root = options.eps_root,
                      .nu_weight = t == 1 ? 0 : debias_factor(options.b2, t - 1)};
  });
}

GradientTransformation acprop(const ScalarOrSchedule& learning_rate, const AcpropOptions& options) {
  return optimizer("acprop", [&] {
    return Links{scale_by_acprop({options.b1, options.b2, options.eps, options.eps_root}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
