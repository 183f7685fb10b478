#include "optx/wrappers/cautious.hpp"

#include "compose/definition.hpp"
#include "stages/rules.hpp"

namespace optx {

using namespace detail;

Transformation<CautiousState> cautious(const GradientTransformation& inner, const CautiousOptions& options) {
  Arguments("cautious").positive("eps", options.eps);
  return Builder<CautiousState>("cautious")
      .wraps(inner)
      .init([=](const TreeView& params) { return CautiousState{definition_of(inner)->init(params)}; })
      .update([=](Updates& updates, CautiousState& state) {
        InnerUpdates given(updates, std::mem_fn(&Leaf::has_values));
        InnerUpdates others(updates, std::not_fn(&Leaf::has_values));
        const Column gradients = keep_updates(given);
        run_then_alter(inner, updates, state.inner_state, [&] {
          others.set_to_zero();
          map_rule(given, CautiousRule{}, gradients);
          given.scale_by_leaf_sums({{SumKind::nonzeros, the_update, the_update}}, [options](
                                                                                      const LeafSums& leaf) {
            return 1 / std::max<WideFloat>(leaf.sums[0] / std::max<std::size_t>(leaf.size, 1), options.eps);
          });
        });
      });
}

}  // namespace optx
