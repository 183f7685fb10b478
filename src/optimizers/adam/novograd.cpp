#include "optx/transforms/novograd.hpp"

#include <cmath>

#include "compose/common.hpp"
#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "stages/rules.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByNovogradState> scale_by_novograd(const ScaleByNovogradOptions& options) {
  const Arguments arguments("scale_by_novograd");
  arguments.fraction("b1", options.b1)
      .fraction("b2", options.b2)
      .non_negative("eps", options.eps)
      .non_negative("eps_root", options.eps_root)
      .float_dtype("mu_dtype", options.mu_dtype);
  require_rate(arguments, "weight_decay", options.weight_decay);
  using S = ScaleByNovogradState;
  return Builder<S>("scale_by_novograd")
      .needs_params()
      .init([dtype = options.mu_dtype](const TreeView& params) {
        return S{.mu = average_like(params, Average::any_sign, 0, dtype), .nu = state_scalars(params)};
      })
      .check([=](Updates& updates, S& state) {
        bind_scalars(scope_of(updates), state.nu, "nu");
        value_at(updates, "weight_decay", options.weight_decay, state.count);
      })
      .notes([=](Updates& updates, S&, NoteVisitor note) {
        note(updates, {"scale_by_novograd", describe_decay(options.weight_decay)});
      })
      .update([o = options](Updates& updates, S& state) {
        const double weight_decay = value_at(updates, "weight_decay", o.weight_decay, state.count);
        const OwnSteps steps = OwnSteps::take(updates, state.ledger, ++state.count);
        updates.scale_by_leaf_sums(
            {squares_of(the_update)},
            [steps, decay = o.b2, eps = o.eps, eps_root = o.eps_root](const LeafSums& leaf) -> WideFloat {
              const double b2 = steps.of(leaf.leaf) == 1 ? 0 : decay;
              const WideFloat nu = b2 * leaf.scalar(0) + (1 - b2) * leaf.sums[0];
              leaf.set_scalar(0, static_cast<double>(nu));
              const WideFloat denominator = wide::sqrt(nu + eps_root) + eps;
              return denominator == 0 ? 0 : 1 / denominator;
            },
            state.nu);
        if (weight_decay != 0) map_rule(updates, AddScaledRule{.factor = weight_decay}, parameters);
        map_rule(updates, TraceRule{.decay = o.b1, .nesterov = false}, state.mu);
      });
}

}  // namespace optx
