#include "optx/wrappers/conditional.hpp"

#include "engine/record/definition.hpp"
#include "optx/wrappers/accumulation.hpp"

namespace optx {

using namespace detail;

namespace {

Transformation<ConditionalState> conditional(const char* function, const GradientTransformation& inner,
                                             const StepCondition& condition, bool zero_otherwise) {
  if (!condition.holds) Arguments(function).refuse("should_transform_fn", "a function", "an empty one");
  return Builder<ConditionalState>(function)
      .effect(zero_otherwise ? Effect::trims : Effect::none)
      .wraps(inner)
      .init([=](const TreeView& params) {
        return ConditionalState{0, inner.definition()->init(params)};
      })
      .check([=](Updates& updates, ConditionalState& state) {
        require_count(updates, "step", state.step);
        condition.holds(state.step, updates.extra_args());  // It may ask for an argument that is missing.
      })
      .update([=](Updates& updates, ConditionalState& state) {
        if (condition.holds(state.step++, updates.extra_args())) {
          run(inner, updates, state.inner_state);
        } else if (zero_otherwise) {
          updates.set_to_zero();
        }
      });
}

}  // namespace

Transformation<ApplyIfFiniteState> apply_if_finite(const GradientTransformation& inner,
                                                   std::int64_t max_consecutive_errors) {
  Arguments("apply_if_finite").at_least("max_consecutive_errors", max_consecutive_errors, 0);
  return Builder<ApplyIfFiniteState>("apply_if_finite")
      .wraps(inner)
      .init([=](const TreeView& params) {
        return ApplyIfFiniteState{.inner_state = inner.definition()->init(params)};
      })
      .check([](Updates& updates, ApplyIfFiniteState& state) {
        require_count(updates, "notfinite_count", state.notfinite_count);
        require_count(updates, "total_notfinite", state.total_notfinite);
      })
      .update([=, not_finite = skip_not_finite()](Updates& updates, ApplyIfFiniteState& state) {
        state.last_finite = !not_finite(updates, 0);
        state.notfinite_count = state.last_finite ? 0 : state.notfinite_count + 1;
        state.total_notfinite += state.last_finite ? 0 : 1;
        if (!state.last_finite && state.notfinite_count <= max_consecutive_errors)
          return updates.set_to_zero();
        run(inner, updates, state.inner_state);
      });
}

Transformation<ConditionalState> conditionally_mask(const GradientTransformation& inner,
                                                    const StepCondition& should_transform_fn) {
  return conditional("conditionally_mask", inner, should_transform_fn, true);
}

Transformation<ConditionalState> conditionally_transform(const GradientTransformation& inner,
                                                         const StepCondition& should_transform_fn) {
  return conditional("conditionally_transform", inner, should_transform_fn, false);
}

}  // namespace optx
