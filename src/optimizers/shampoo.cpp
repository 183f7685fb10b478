#include "optx/optimizers/shampoo.hpp"

#include "compose/optimizer.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/shampoo.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "transforms/preconditioners.hpp"

namespace optx {

using namespace detail;

GradientTransformation shampoo(const ScalarOrSchedule& learning_rate, const ShampooOptions& options) {
  require_lapack("shampoo");
  return optimizer("shampoo", [&] {
    return Links{scale_by_shampoo({options.b1, options.b2, options.eps, options.matrix_eps,
                                   options.block_size, options.precondition_frequency,
                                   options.start_preconditioning_step, options.graft, options.graft_b2}),
                 add_decayed_weights(options.weight_decay, {options.mask}),
                 scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
