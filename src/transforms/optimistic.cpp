#include "optx/transforms/optimistic.hpp"

#include "engine/definition.hpp"
#include "transforms/rules/differences.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByOptimisticGradientState> scale_by_optimistic_gradient(
    const ScaleByOptimisticGradientOptions& options) {
  Arguments("scale_by_optimistic_gradient").finite("alpha", options.alpha).finite("beta", options.beta);
  using S = ScaleByOptimisticGradientState;
  return Stage<S>("scale_by_optimistic_gradient")
      .init([](const TreeView& params) { return S{.previous_gradient = state_like(params)}; })
      .update([=](Updates& updates, S& state) {
        const double beta = std::exchange(state.is_initial_step, false) ? 0 : options.beta;
        updates.map(OptimisticRule{{}, options.alpha + beta, -beta}, state.previous_gradient);
      });
}

}  // namespace optx
