#include "optx/transforms/constraints.hpp"

#include <cmath>

#include "engine/definition.hpp"
#include "transforms/common.hpp"
#include "transforms/rules/constraints.hpp"

namespace optx {

using namespace detail;

Transformation<EmptyState> keep_params_nonnegative() {
  return Stage<EmptyState>("keep_params_nonnegative")
      .effect(Effect::none)
      .needs_params()
      .update([](Updates& updates, EmptyState&) {
        const auto bound = [](Updates& moved) { moved.map(NonNegativeRule{}, parameters); };
        // It bounds where the parameters end up, so it must not overtake a move that waits.
        const Plan& plan = updates.scope().plan;
        has_waiting_move(plan, plan.deferred.size()) ? move_when_final(updates, bound) : bound(updates);
      });
}

Transformation<ZeroNansState> zero_nans() {
  return Stage<ZeroNansState>("zero_nans")
      .effect(Effect::trims)
      .init([](const TreeView& params) { return ZeroNansState{state_scalars(params, DType::boolean)}; })
      .check([](Updates& updates, ZeroNansState& state) {
        expect_scalars(updates, state.found_nan, "found_nan");
      })
      .update([](Updates& updates, ZeroNansState& state) {
        // Absent leaves are skipped below, and must not keep an old flag.
        for (const TensorView* flag : bind_any_shape(updates.scope(), state.found_nan)) {
          if (flag != nullptr) fill_with_zeros(*flag);
        }
        // A sum of magnitudes is NaN only if a term is.
        with_leaf_sums(updates, {magnitudes_of(the_update)}, {any_shape(state.found_nan)},
                       [](const LeafSums& leaf) { leaf.set_scalar(0, std::isnan(leaf.sums[0]) ? 1 : 0); });
        updates.map(ZeroNansRule{});
      });
}

}  // namespace optx
