#include "optx/wrappers/accumulation.hpp"

#include <cmath>

#include "engine/record/definition.hpp"
#include "support/fail.hpp"
#include "wrappers/accumulator.hpp"

namespace optx {

using namespace detail;

namespace {

// A schedule's arithmetic may miss a whole number by a rounding error.
bool is_count(double k) { return k >= 0.5 && k < 0x1p62 && std::abs(k - std::round(k)) < 1e-6; }

std::int64_t round_length(const Updates& updates, const ScalarOrSchedule& schedule, std::int64_t step) {
  const double k = schedule(step);
  if (!is_count(k))
    fail(updates.scope().where(),
         "expected every_k_schedule to give a whole number of at least 1 at step {}, got {}", step, k);
  return std::llround(k);
}

}  // namespace

ShouldSkipUpdate skip_not_finite() {
  return [](Updates& updates, std::int64_t) {
    return !wide::isfinite(tree_sums(updates, {squares_of(the_update)})[0]);
  };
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
  return Builder<MultiStepsState>("multi_steps")
      .wraps(inner)
      .mixes_rows()
      .facts(Accumulator::facts())
      .init([=](const TreeView& params) {
        return MultiStepsState{.inner_state = inner.definition()->init(params),
                               .acc_grads = state_like(params, 0, options.accumulator_dtype),
                               .received = Accumulator::nothing_received(params)};
      })
      .check([=](Updates& updates, MultiStepsState& state) {
        require_count(updates, "mini_step", state.mini_step);
        require_count(updates, "gradient_step", state.gradient_step);
        round_length(updates, every_k_schedule, state.gradient_step);
        Accumulator{state.acc_grads, state.received}.check(updates);
      })
      .update([=](Updates& updates, MultiStepsState& state) {
        const Accumulator accumulator{state.acc_grads, state.received};
        const bool skipped =
            options.should_skip_update_fn && options.should_skip_update_fn(updates, state.gradient_step);
        state.has_updated =
            !skipped && ++state.mini_step >= round_length(updates, every_k_schedule, state.gradient_step);
        if (skipped) return updates.set_to_zero();
        if (!state.has_updated) return accumulator.absorb(updates);
        accumulator.drain(updates, options.use_grad_mean ? 1 / static_cast<double>(state.mini_step) : 1);
        state.mini_step = 0;
        ++state.gradient_step;
        run(inner, updates, state.inner_state);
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
