#include "optx/optimizers/lbfgs.hpp"

#include "compose/definition.hpp"
#include "compose/optimizer.hpp"
#include "optx/transforms/lbfgs.hpp"
#include "optx/transforms/scale.hpp"

namespace optx {

using namespace detail;

GradientTransformation lbfgs(const std::optional<ScalarOrSchedule>& learning_rate,
                             const LbfgsOptions& options) {
  const GradientTransformation linesearch = options.linesearch.value_or(identity());
  require_defined(linesearch.definition(), "lbfgs", "linesearch");
  return optimizer("lbfgs", [&] {
    return Links{scale_by_lbfgs({options.memory_size, options.scale_init_precond}),
                 scale_by_learning_rate(learning_rate.value_or(1.0)), linesearch};
  });
}

}  // namespace optx
