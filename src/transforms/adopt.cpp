#include "optx/transforms/adopt.hpp"

#include <limits>

#include "engine/definition.hpp"
#include "transforms/common.hpp"
#include "transforms/rules/adam_variants.hpp"

namespace optx {

using namespace detail;

Transformation<ScaleByAdamState> scale_by_adopt(const ScaleByAdoptOptions& options) {
  const Arguments arguments("scale_by_adopt");
  arguments.fraction("b1", options.b1)
      .fraction("b2", options.b2)
      .positive("eps", options.eps)
      .float_dtype("mu_dtype", options.mu_dtype);
  require_rate(arguments, "clip_value_fn", options.clip_value_fn);
  const auto next_rule = [o = options](Updates& updates, ScaleByAdamState& state) {
    if (state.count == 0) return AdoptRule{{}, 1, 0, o.eps, 0, false};
    constexpr double kNoLimit = std::numeric_limits<double>::infinity();
    const double limit =
        o.use_clipping ? value_within(updates, "clip_value_fn", o.clip_value_fn, state.count, 0, kNoLimit)
                       : kNoLimit;
    return AdoptRule{{}, o.b1, o.b2, o.eps, limit, o.nesterov};
  };
  return Stage<ScaleByAdamState>("scale_by_adopt")
      .init([dtype = options.mu_dtype](const TreeView& params) {
        return ScaleByAdamState{.mu = state_like(params, 0, dtype), .nu = state_like(params)};
      })
      .check(next_rule)
      .update([=](Updates& updates, ScaleByAdamState& state) {
        updates.map(next_rule(updates, state), state.mu, state.nu);
        ++state.count;
      });
}

}  // namespace optx
