#include "optx/transforms/momentum.hpp"

#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "stages/moments.hpp"
#include "stages/rules.hpp"

namespace optx {

using detail::Arguments;
using detail::Builder;

Transformation<TraceState> trace(double decay, const TraceOptions& options) {
  Arguments("trace").fraction("decay", decay).float_dtype("accumulator_dtype", options.accumulator_dtype);
  return Builder<TraceState>("trace")
      .init([=](const TreeView& params) {
        return TraceState{average_like(params, Average::any_sign, 0, options.accumulator_dtype)};
      })
      .update([=](Updates& updates, TraceState& state) {
        map_rule(updates, detail::TraceRule{.decay = decay, .nesterov = options.nesterov}, state.trace);
      });
}

Transformation<EmaState> ema(double decay, const EmaOptions& options) {
  Arguments("ema")
      .fraction("decay", decay)
      .decay("decay", options.debias ? decay : 0)
      .float_dtype("accumulator_dtype", options.accumulator_dtype);
  return Builder<EmaState>("ema")
      .effect(detail::Effect::trims)
      .init([=](const TreeView& params) {
        return EmaState{.ema = average_like(params, Average::any_sign, 0, options.accumulator_dtype)};
      })
      .update([=](Updates& updates, EmaState& state) {
        const auto rule_at = [&](std::int64_t t) {
          return detail::EmaRule{.decay = decay,
                                 .correction = options.debias ? detail::debias_factor(decay, t) : 1};
        };
        detail::OwnSteps::take(updates, state.ledger, ++state.count).map(rule_at, state.ema);
      });
}

}  // namespace optx
