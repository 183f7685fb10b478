#include "optx/transforms/linesearch.hpp"

#include <algorithm>
#include <cmath>

#include "compose/definition.hpp"
#include "optimizers/lbfgs/line.hpp"
#include "support/fail.hpp"

namespace optx {

using namespace detail;

namespace {

std::size_t count_float_leaves(const TreeView& tree) {
  std::size_t count = 0;
  for_each_tensor(tree,
                  [&](const Path&, const TensorView& leaf) { count += is_float(leaf.dtype()) ? 1 : 0; });
  return count;
}

}  // namespace

Transformation<ScaleByBacktrackingLinesearchState> scale_by_backtracking_linesearch(
    std::int64_t max_backtracking_steps, const ScaleByBacktrackingLinesearchOptions& options) {
  Arguments("scale_by_backtracking_linesearch")
      .at_least("max_backtracking_steps", max_backtracking_steps, 0)
      .fraction("slope_rtol", options.slope_rtol)
      .require(options.decrease_factor > 0 && options.decrease_factor < 1, "decrease_factor", "in (0, 1)",
               options.decrease_factor)
      .require(options.increase_factor > 0, "increase_factor", "above 0", options.increase_factor)
      .require(options.max_learning_rate > 0, "max_learning_rate", "above 0", options.max_learning_rate)
      .require(std::isfinite(std::min(options.increase_factor, options.max_learning_rate)),
               "max_learning_rate", "finite when increase_factor is not", options.max_learning_rate)
      .non_negative("atol", options.atol)
      .non_negative("rtol", options.rtol);
  using S = ScaleByBacktrackingLinesearchState;
  return Line::stage<S>("scale_by_backtracking_linesearch")
      .init(
          [=](const TreeView& params) { return S{.grad = options.store_grad ? state_like(params) : Tree()}; })
      .update([=](Updates& updates, S& state) {
        Line line(updates, state.point);
        const LinePoint& start = line.start();
        // No factor would ever lift the 0 of a failed search.
        const double last_rate = state.learning_rate > 0 ? state.learning_rate : 1;
        double rate = std::min(options.increase_factor * last_rate, options.max_learning_rate);
        LinePoint point = start;
        BacktrackingLinesearchInfo info;
        while (info.decrease_error > options.atol && info.num_linesearch_steps <= max_backtracking_steps) {
          point = line.at(rate);
          info.decrease_error = violation(point.value - (1 + options.rtol) * start.value -
                                          rate * options.slope_rtol * start.slope);
          ++info.num_linesearch_steps;
          rate *= options.decrease_factor;
        }
        if (std::isinf(info.decrease_error)) point = start;
        state.info = info;
        std::move(line).move_to(point, state);
      });
}

double value_and_grad_from_state(const ValueAndGrad& value_fn, const TreeView& params, const StateView& state,
                                 const TreeRef& grad) {
  constexpr std::string_view kName = "value_and_grad_from_state";
  if (!value_fn) Arguments(kName).refuse("value_fn", "a function", "an empty one");
  std::vector<std::tuple<double, const Tree*, std::int64_t>> stored;
  for (const auto* search : state.find_all<ScaleByZoomLinesearchState>())
    stored.emplace_back(search->value, &search->grad, search->point);
  for (const auto* search : state.find_all<ScaleByBacktrackingLinesearchState>())
    stored.emplace_back(search->value, &search->grad, search->point);
  if (stored.size() != 1) fail(kName, "expected the state of one line search, got {}", stored.size());
  const auto [value, known, point] = stored.front();
  const std::size_t wanted = count_float_leaves(params);
  if (wanted > 0 && stores_no_grad(*known))
    fail(kName, "expected a line search that stores its gradient; set store_grad");
  if (!std::isfinite(value) || count_float_leaves(*known) != wanted || !is_point_of(point, params)) {
    grad.copy_from(zeros_like(grad));
    return value_fn(params, grad);
  }
  grad.copy_from(*known);
  return value;
}

}  // namespace optx
