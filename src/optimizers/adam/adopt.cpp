#include "optx/transforms/adopt.hpp"

#include <limits>

#include "compose/common.hpp"
#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "optimizers/adam/rules.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByAdamState> scale_by_adopt(const ScaleByAdoptOptions& options) {
  const Arguments arguments("scale_by_adopt");
  arguments.fraction("b1", options.b1)
      .fraction("b2", options.b2)
      .positive("eps", options.eps)
      .float_dtype("mu_dtype", options.mu_dtype);
  require_rate(arguments, "clip_value_fn", options.clip_value_fn);
  const auto rule_at = [o = options](const Updates& updates, std::int64_t t) {
    if (t == 1) return AdoptRule{.b1 = 1, .b2 = 0, .eps = o.eps, .limit = 0, .nesterov = false};
    constexpr double kNoLimit = std::numeric_limits<double>::infinity();
    const double limit = o.use_clipping
                             ? value_within(updates, "clip_value_fn", o.clip_value_fn, t - 1, 0, kNoLimit)
                             : kNoLimit;
    return AdoptRule{.b1 = o.b1, .b2 = o.b2, .eps = o.eps, .limit = limit, .nesterov = o.nesterov};
  };
  return Builder<ScaleByAdamState>("scale_by_adopt")
      .facts({.rule = "adopt"})
      .init([dtype = options.mu_dtype](const TreeView& params) {
        return ScaleByAdamState{.mu = average_like(params, Average::any_sign, 0, dtype),
                                .nu = average_like(params, Average::non_negative)};
      })
      .check([=](Updates& updates, ScaleByAdamState& state) {
        OwnSteps(updates, state.ledger, state.count + 1).for_each_step([&](std::int64_t t) {
          rule_at(updates, t);
        });
      })
      .update([=](Updates& updates, ScaleByAdamState& state) {
        OwnSteps::take(updates, state.ledger, ++state.count)
            .map([&](std::int64_t t) { return rule_at(updates, t); }, state.mu, state.nu);
      });
}

}  // namespace optx
