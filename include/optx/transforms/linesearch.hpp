// Line searches scale a descent direction d by a rate r, found by trying f(p + r d). They come last in a
// chain and need `params` and three extra arguments: a finite `value` and `grad` at p, and the callback
// `value_fn`, which returns f(x) and writes its gradient. Below, slope(r) is d . grad f(p + r d).
//
// If the parameters have changed since the last search, as by a projection, d is first cut to its part along
// the gradient, and r does not grow beyond the first try.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByBacktrackingLinesearchOptions {
  double slope_rtol = 1e-4;        ///< Share of the decrease promised by the slope that a step must achieve.
  double decrease_factor = 0.8;    ///< Factor on the rate after a failed try.
  double increase_factor = 1.5;    ///< The first try is the last rate times this.
  double max_learning_rate = 1.0;  ///< Ceiling of the first try.
  double atol = 0.0;               ///< Absolute slack of the condition.
  double rtol = 0.0;               ///< Relative slack of the condition.
  bool store_grad = false;         ///< Keeps the gradient at the new point, for value_and_grad_from_state.
  OPTX_FIELDS(slope_rtol, decrease_factor, increase_factor, max_learning_rate, atol, rtol, store_grad)
};

/// How the last search went.
struct BacktrackingLinesearchInfo {
  std::int64_t num_linesearch_steps = 0;                            ///< Calls of value_fn in the last search.
  double decrease_error = std::numeric_limits<double>::infinity();  ///< Above atol if that search failed.
  OPTX_STATE(BacktrackingLinesearchInfo, num_linesearch_steps, decrease_error)
};

struct ScaleByBacktrackingLinesearchState {
  double learning_rate = 1.0;
  double value = std::numeric_limits<double>::infinity();  ///< f at the new point.
  Tree grad{};                                             ///< Its gradient; empty without store_grad.
  BacktrackingLinesearchInfo info{};
  std::int64_t point = 0;  ///< A hash of the new point.
  OPTX_STATE(ScaleByBacktrackingLinesearchState, learning_rate, value, unmirrored(grad), info,
             holds::optional(point))
};

/// Shrinks the rate, at most `max_backtracking_steps` times, until Armijo's condition holds (Nocedal and
/// Wright, "Numerical Optimization", chapter 3). Failing that it takes the last try, or 0 if f was not
/// finite.
///
///     f(p + r d) <= (1 + rtol) f(p) + r slope_rtol slope(0) + atol
Transformation<ScaleByBacktrackingLinesearchState> scale_by_backtracking_linesearch(
    std::int64_t max_backtracking_steps, const ScaleByBacktrackingLinesearchOptions& options = {});

struct ScaleByZoomLinesearchOptions {
  std::optional<double> max_learning_rate{};  ///< Ceiling of the rate.
  double tol = 0.0;                           ///< Slack of both conditions.
  double increase_factor = 2.0;               ///< Growth of the rate until an interval brackets a good one.
  double slope_rtol = 1e-4;  ///< Share of the decrease promised by the slope that a step must achieve.
  double curv_rtol = 0.9;    ///< Share of the slope that may remain.
  /// Where f rises by at most this share of |f(p)|, slope(r) <= (2 slope_rtol - 1) slope(0) also counts as a
  /// decrease (Hager and Zhang 2006, "Algorithm 851: CG_DESCENT"). None turns that off.
  std::optional<double> approx_dec_rtol = 1e-6;
  /// An interval this short ends the search, once some rate has decreased f.
  double stepsize_precision = 1e-5;
  std::string initial_guess_strategy = "keep";  ///< The first try: "keep" for the last rate, or "one".
  OPTX_FIELDS(max_learning_rate, tol, increase_factor, slope_rtol, curv_rtol, approx_dec_rtol,
              stepsize_precision, initial_guess_strategy)
};

/// How the last search went.
struct ZoomLinesearchInfo {
  std::int64_t num_linesearch_steps = 0;  ///< Calls of value_fn in the last search.
  /// Above tol if the first condition failed.
  double decrease_error = std::numeric_limits<double>::infinity();
  double curvature_error = std::numeric_limits<double>::infinity();  ///< Above tol if the second failed.
  OPTX_STATE(ZoomLinesearchInfo, num_linesearch_steps, decrease_error, curvature_error)
};

struct ScaleByZoomLinesearchState {
  double learning_rate = 1.0;
  double value = std::numeric_limits<double>::infinity();  ///< f at the new point.
  Tree grad{};                                             ///< Its gradient.
  ZoomLinesearchInfo info{};
  std::int64_t point = 0;  ///< A hash of the new point.
  OPTX_STATE(ScaleByZoomLinesearchState, learning_rate, value, grad, info, holds::optional(point))
};

/// Brackets a rate that meets the strong Wolfe conditions, then narrows in by interpolation (Nocedal and
/// Wright, "Numerical Optimization", algorithms 3.5 and 3.6):
///
///     f(p + r d) <= f(p) + r slope_rtol slope(0) + tol
///     |slope(r)| <= curv_rtol |slope(0)| + tol
///
/// After `max_linesearch_steps` tries it settles for a rate that met the first; without one it takes the last
/// try, or 0 if f was not finite.
Transformation<ScaleByZoomLinesearchState> scale_by_zoom_linesearch(
    std::int64_t max_linesearch_steps, const ScaleByZoomLinesearchOptions& options = {});

/// Returns f(params) and writes its gradient to `grad`. Both come from the line search in `state` if its last
/// step ended at `params`. Otherwise `value_fn` is called, with `grad` set to zero.
double value_and_grad_from_state(const ValueAndGrad& value_fn, const TreeView& params, const StateView& state,
                                 const TreeRef& grad);

}  // namespace optx
