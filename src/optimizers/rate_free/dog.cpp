#include "optx/transforms/dog.hpp"

#include <cmath>

#include "compose/common.hpp"
#include "compose/optimizer.hpp"
#include "compose/own_steps.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"

namespace optx {

using namespace detail;

namespace {

struct SquaredNorms {
  WideFloat gradient;
  WideFloat distance;
  /// Only if it was asked for.
  WideFloat params;
};

template <class S>
SquaredNorms measure(Updates& updates, S& state, bool has_run, bool with_params) {
  const OwnSteps steps = OwnSteps::take_uncounted(updates, state.ledger, has_run);
  steps.start_from_params(state.init_params);
  std::size_t next = 0;
  const InnerUpdates started(updates,
                             [&](const Leaf& leaf) { return steps[next++] > 1 || !leaf.is_absent(); });
  const Column starts = bind_mirror(scope_of(updates), state.init_params);
  const Sum gradient = squares_of(the_update);
  const Sum distance = squared_differences_of(parameters, starts);
  const Sums sums = with_params ? tree_sums(started, {gradient, distance, squares_of(parameters)})
                                : tree_sums(started, {gradient, distance});
  return {sums[0], sums[1], sums[2]};
}

WideFloat ratio_or_zero(WideFloat numerator, WideFloat denominator) {
  return denominator == 0 ? 0 : numerator / denominator;
}

template <class Options>
GradientTransformation with_decay_and_rate(const char* name, const ScalarOrSchedule& learning_rate,
                                           const Options& options,
                                           FunctionRef<GradientTransformation()> stage) {
  return optimizer(name, [&] {
    return Links{options.weight_decay
                     ? GradientTransformation(add_decayed_weights(*options.weight_decay, {options.mask}))
                     : identity(),
                 stage(), scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace

Transformation<DoGState> scale_by_dog(const DogInitStep& init_step, const ScaleByDogOptions& options) {
  enum class Start : std::uint8_t { distance, heuristic, learning_rate };
  const Arguments arguments("scale_by_dog");
  arguments.positive("init_step", init_step.second).non_negative("eps", options.eps);
  const auto start = static_cast<Start>(
      choice_of(arguments, "init_step", init_step.first, {"distance", "heuristic", "learning_rate"}));
  return Builder<DoGState>("scale_by_dog")
      .needs_params()
      .mixes_rows()
      .notes_first_steps()
      .follows_loads(&DoGState::init_params)
      .init([](const TreeView& params) { return DoGState{.init_params = state_copy(params)}; })
      .update([start, given = init_step.second, eps = options.eps](Updates& updates, DoGState& state) {
        const bool is_first = std::exchange(state.is_init_step, false);
        const SquaredNorms squares =
            measure(updates, state, !is_first, is_first && start == Start::heuristic);
        if (is_first && start != Start::learning_rate)
          state.max_dist = static_cast<double>(given * (1 + wide::sqrt(squares.params)));
        state.max_dist = std::max(state.max_dist, static_cast<double>(wide::sqrt(squares.distance)));
        state.sum_sq_norm_grads += static_cast<double>(squares.gradient);
        scale_wide(updates, is_first && start == Start::learning_rate
                                ? given
                                : ratio_or_zero(state.max_dist, std::sqrt(state.sum_sq_norm_grads + eps)));
      });
}

Transformation<DoWGState> scale_by_dowg(const ScaleByDowgOptions& options) {
  const double first = options.init_estim_sq_dist.value_or(options.eps);
  Arguments("scale_by_dowg").non_negative("eps", options.eps).positive("init_estim_sq_dist", first);
  return Builder<DoWGState>("scale_by_dowg")
      .needs_params()
      .mixes_rows()
      .notes_first_steps()
      .follows_loads(&DoWGState::init_params)
      .init([=](const TreeView& params) {
        return DoWGState{state_copy(params), 0, first};
      })
      .update([eps = options.eps](Updates& updates, DoWGState& state) {
        const SquaredNorms squares = measure(updates, state, state.weighted_sq_norm_grads > 0, false);
        state.estim_sq_dist = std::max(state.estim_sq_dist, static_cast<double>(squares.distance));
        state.weighted_sq_norm_grads += static_cast<double>(state.estim_sq_dist * squares.gradient);
        scale_wide(updates,
                   ratio_or_zero(state.estim_sq_dist, std::sqrt(state.weighted_sq_norm_grads) + eps));
      });
}

GradientTransformation dog(const ScalarOrSchedule& learning_rate, const DogOptions& options) {
  return with_decay_and_rate("dog", learning_rate, options, [&]() -> GradientTransformation {
    return scale_by_dog(options.init_step, {options.eps});
  });
}

GradientTransformation dowg(const ScalarOrSchedule& learning_rate, const DowgOptions& options) {
  return with_decay_and_rate("dowg", learning_rate, options, [&]() -> GradientTransformation {
    return scale_by_dowg({options.init_estim_sq_dist, options.eps});
  });
}

}  // namespace optx
