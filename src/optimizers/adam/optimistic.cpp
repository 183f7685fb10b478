#include "optx/transforms/optimistic.hpp"

#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByOptimisticGradientState> scale_by_optimistic_gradient(
    const ScaleByOptimisticGradientOptions& options) {
  Arguments("scale_by_optimistic_gradient").finite("alpha", options.alpha).finite("beta", options.beta);
  using S = ScaleByOptimisticGradientState;
  return Builder<S>("scale_by_optimistic_gradient")
      .notes_first_steps()
      .init([](const TreeView& params) { return S{.previous_gradient = state_like(params)}; })
      .update([=](Updates& updates, S& state) {
        const bool all_new = state.is_initial_step;
        const auto rule_at = [&](std::int64_t t) {
          const double beta = all_new || t == 1 ? 0 : options.beta;
          return OptimisticRule{.current_weight = options.alpha + beta, .previous_weight = -beta};
        };
        OwnSteps::take_uncounted(updates, state.ledger, !all_new).map(rule_at, state.previous_gradient);
        for (const Leaf* leaf : scope_of(updates).leaves) state.is_initial_step &= leaf->is_absent();
      });
}

}  // namespace optx
