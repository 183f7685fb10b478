#include "optx/transforms/adan.hpp"

#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"
#include "stages/moments.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByAdanState> scale_by_adan(const ScaleByAdanOptions& options) {
  Arguments("scale_by_adan")
      .decay("b1", options.b1)
      .decay("b2", options.b2)
      .decay("b3", options.b3)
      .non_negative("eps", options.eps)
      .non_negative("eps_root", options.eps_root);
  return Builder<ScaleByAdanState>("scale_by_adan")
      .init([](const TreeView& params) {
        return ScaleByAdanState{average_like(params, Average::any_sign),
                                average_like(params, Average::any_sign),
                                average_like(params, Average::non_negative), state_like(params)};
      })
      .check([](Updates& updates, ScaleByAdanState& state) { require_count(updates, "t", state.t); })
      .update([o = options](Updates& updates, ScaleByAdanState& state) {
        const auto rule_at = [&](std::int64_t t) {
          return AdanRule{.b1 = o.b1,
                          .b2 = o.b2,
                          .b3 = o.b3,
                          .eps = o.eps,
                          .eps_root = o.eps_root,
                          .m_weight = debias_factor(o.b1, t),
                          .v_weight = debias_factor(o.b2, t),
                          .n_weight = debias_factor(o.b3, t),
                          .first = t == 1};
        };
        OwnSteps::take(updates, state.ledger, ++state.t).map(rule_at, state.m, state.v, state.n, state.g);
      });
}

}  // namespace optx
