#include "optx/wrappers/accumulation.hpp"

#include <algorithm>
#include <cmath>

#include "compose/definition.hpp"
#include "support/fail.hpp"
#include "wrappers/accumulator.hpp"
#include "wrappers/guard.hpp"

namespace optx {

using namespace detail;

namespace {

// A schedule's arithmetic may miss a whole number by a rounding error.
bool is_count(double k) { return k >= 0.5 && k < 0x1p62 && std::abs(k - std::round(k)) < 1e-6; }

std::int64_t round_length(const Updates& updates, const ScalarOrSchedule& schedule, std::int64_t step) {
  const double k = schedule(step);
  if (!is_count(k))
    fail(scope_of(updates).where(),
         "expected every_k_schedule to give a whole number of at least 1 at step {}, got {}", step, k);
  return std::llround(k);
}

Accumulator accumulator_of(MultiStepsState& state) {
  return {state.acc_grads, state.received, static_cast<double>(std::max<std::int64_t>(state.acc_divisor, 1))};
}

void end_round(Updates& updates, MultiStepsState& state, double weight) {
  accumulator_of(state).drain(updates, weight);
  state.mini_step = state.acc_divisor = 0;
  ++state.gradient_step;
}

/// For a call whose gradient does not enter the sum. Around sam it still counts as one of the k, so that a
/// loop over batches stays in step with sam's rounds.
void pass_over(const GradientTransformation& inner, const ScalarOrSchedule& schedule, Updates& updates,
               MultiStepsState& state, Skip why) {
  if (why == Skip::drops_gradient && !definition_of(inner)->contents().has_rounds) why = Skip::waits;
  if (why == Skip::drops_gradient && ++state.mini_step < round_length(updates, schedule, state.gradient_step))
    why = Skip::drops_part;
  if (why == Skip::drops_gradient) {
    end_round(updates, state, 1);
    updates.set_to_zero();
  }
  skip(inner, updates, state.inner_state, why);
}

}  // namespace

ShouldSkipUpdate skip_not_finite() {
  return [](Updates& updates, std::int64_t) { return !is_finite(updates); };
}

ShouldSkipUpdate skip_large_updates(double max_squared_norm) {
  Arguments("skip_large_updates").limit("max_squared_norm", max_squared_norm);
  return [=](Updates& updates, std::int64_t) {
    return !(tree_sums(updates, {squares_of(the_update)})[0] < max_squared_norm);
  };
}

Transformation<MultiStepsState> multi_steps(const GradientTransformation& inner,
                                            const ScalarOrSchedule& every_k_schedule,
                                            const MultiStepsOptions& options) {
  const double constant = every_k_schedule.constant().value_or(1);
  Arguments("multi_steps")
      .schedule("every_k_schedule", every_k_schedule)
      .require(is_count(constant), "every_k_schedule", "a whole number of at least 1", constant)
      .float_dtype("accumulator_dtype", options.accumulator_dtype);
  // A half type holds the mean so far, since a sum would outgrow its range or its precision.
  const bool keeps_mean = size_of(options.accumulator_dtype.value_or(DType::f32)) == 2;
  Builder<MultiStepsState> stage("multi_steps");
  stage.wraps(inner);
  if (definition_of(inner)->contents().has_rounds)
    stage.when_skipped(std::bind_front(&pass_over, inner, every_k_schedule));
  StateFacts facts = Accumulator::facts();
  facts.ignores_count = every_k_schedule.constant().has_value();
  return stage.mixes_rows()
      .facts(facts)
      .init([=](const TreeView& params) {
        return MultiStepsState{.inner_state = definition_of(inner)->init(params),
                               .acc_grads = state_like(params, 0, options.accumulator_dtype),
                               .received = Accumulator::nothing_received(params)};
      })
      .check([=](Updates& updates, MultiStepsState& state) {
        require_count(updates, "mini_step", state.mini_step);
        require_count(updates, "gradient_step", state.gradient_step);
        round_length(updates, every_k_schedule, state.gradient_step);
        accumulator_of(state).check(updates);
      })
      .update([=](Updates& updates, MultiStepsState& state) {
        const bool skipped =
            options.should_skip_update_fn && options.should_skip_update_fn(updates, state.gradient_step);
        state.has_updated =
            !skipped && ++state.mini_step >= round_length(updates, every_k_schedule, state.gradient_step);
        if (skipped) {
          updates.set_to_zero();
          pass_over(inner, every_k_schedule, updates, state, Skip::drops_gradient);
        } else if (!state.has_updated) {
          accumulator_of(state).absorb(updates, keeps_mean ? static_cast<double>(state.mini_step) : 1);
          state.acc_divisor = keeps_mean ? state.mini_step : 0;
          skip(inner, updates, state.inner_state, Skip::waits, state.mini_step);
        } else {
          end_round(updates, state, options.use_grad_mean ? 1 / static_cast<double>(state.mini_step) : 1);
          run(inner, updates, state.inner_state);
        }
      });
}

Transformation<ApplyEveryState> apply_every(std::int64_t k) {
  Arguments("apply_every").at_least("k", k, 1);
  return Builder<ApplyEveryState>("apply_every")
      .effect(Effect::trims)
      .mixes_rows()
      .facts(Accumulator::facts())
      .init([](const TreeView& params) {
        return ApplyEveryState{0, state_like(params), Accumulator::nothing_received(params)};
      })
      .check([](Updates& updates, ApplyEveryState& state) {
        Accumulator{state.grad_acc, state.received}.check(updates);
      })
      .update([=](Updates& updates, ApplyEveryState& state) {
        const Accumulator accumulator{state.grad_acc, state.received};
        if (++state.count < k) return accumulator.absorb(updates);
        state.count = 0;
        accumulator.drain(updates, 1);
      });
}

}  // namespace optx
