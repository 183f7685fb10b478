#include "optx/transforms/linesearch.hpp"

#include <algorithm>
#include <cmath>

#include "compose/common.hpp"
#include "optimizers/lbfgs/line.hpp"

namespace optx {

using namespace detail;

namespace {

/// The minimum of the parabola with the value and slope of `a` and the value of `b`.
double parabola_minimum(const LinePoint& a, const LinePoint& b) {
  const double width = b.rate - a.rate;
  return a.rate - a.slope * width * width / (2 * (b.value - a.value - a.slope * width));
}

/// The minimum of the cubic with the value and slope of `a` and the values of `b` and `c`; NaN if it has
/// none.
double cubic_minimum(const LinePoint& a, const LinePoint& b, const LinePoint& c) {
  // With t counted from a, (f - f(a) - slope t) / t^2 is the straight line square + cube t.
  const auto bend = [&](const LinePoint& point) {
    const double t = point.rate - a.rate;
    return (point.value - a.value - a.slope * t) / (t * t);
  };
  const double cube = (bend(b) - bend(c)) / (b.rate - c.rate);
  const double square = bend(b) - cube * (b.rate - a.rate);
  return a.rate + (std::sqrt(square * square - 3 * cube * a.slope) - square) / (3 * cube);
}

class ZoomSearch {
 public:
  ZoomSearch(const Line& line, const ScaleByZoomLinesearchOptions& options, std::int64_t max_steps)
      : line_(line), options_(options), max_steps_(max_steps), latest_(line.start()), safe_(line.start()) {}

  /// Grows the rate until it is acceptable or has passed one that is.
  LinePoint run(double rate) {
    double ceiling = options_.max_learning_rate.value_or(std::numeric_limits<double>::infinity());
    // A long step may look good only by its part that the next projection will take away.
    if (line_.was_moved()) ceiling = std::min(ceiling, rate);
    for (;; rate *= options_.increase_factor) {
      const LinePoint previous = latest_;
      evaluate(std::min(rate, ceiling));
      if (info_.decrease_error <= options_.tol) safe_ = latest_;
      if (accepted()) return latest_;
      if (info_.decrease_error > 0 || (info_.num_linesearch_steps > 1 && latest_.value >= previous.value))
        return zoom(previous, latest_);
      if (latest_.slope >= 0) return zoom(latest_, previous);
      if (rate >= ceiling) return latest_;
      if (exhausted()) return fallback();
    }
  }

  const ZoomLinesearchInfo& info() const { return info_; }

 private:
  /// `low` is the best point so far, and an acceptable rate lies between it and `high`.
  LinePoint zoom(LinePoint low, LinePoint high) {
    LinePoint third = low;
    while (!exhausted()) {
      const bool narrow = std::abs(high.rate - low.rate) <= options_.stepsize_precision;
      evaluate(interpolate(low, high, third));
      if (info_.decrease_error <= options_.tol && latest_.value < safe_.value) safe_ = latest_;
      if (accepted()) return latest_;
      if (narrow && safe_.rate > 0) break;
      if (info_.decrease_error > 0 || latest_.value >= low.value) {
        third = std::exchange(high, latest_);
      } else if (latest_.slope * (high.rate - low.rate) >= 0) {
        third = std::exchange(high, std::exchange(low, latest_));
      } else {
        third = std::exchange(low, latest_);
      }
    }
    return fallback();
  }

  // A guess too near an end would shrink the interval too slowly.
  static double interpolate(const LinePoint& low, const LinePoint& high, const LinePoint& third) {
    const double middle = (low.rate + high.rate) / 2;
    const auto inside = [&](double rate, double margin) {
      return std::abs(rate - middle) < (0.5 - margin) * std::abs(high.rate - low.rate);
    };
    if (const double rate = cubic_minimum(low, high, third); inside(rate, 0.2)) return rate;
    if (const double rate = parabola_minimum(low, high); inside(rate, 0.1)) return rate;
    return middle;
  }

  void evaluate(double rate) {
    const LinePoint& start = line_.start();
    latest_ = line_.at(rate);
    const double rise = latest_.value - start.value;
    double decrease_error = violation(rise - options_.slope_rtol * rate * start.slope);
    if (options_.approx_dec_rtol) {
      const double approximate =
          std::max(violation(latest_.slope - (2 * options_.slope_rtol - 1) * start.slope),
                   violation(rise - *options_.approx_dec_rtol * std::abs(start.value)));
      decrease_error = std::isfinite(latest_.slope) ? std::min(decrease_error, approximate)
                                                    : std::numeric_limits<double>::infinity();
    }
    info_ = {info_.num_linesearch_steps + 1, decrease_error,
             violation(std::abs(latest_.slope) - options_.curv_rtol * std::abs(start.slope))};
  }

  bool accepted() const { return std::max(info_.decrease_error, info_.curvature_error) <= options_.tol; }
  bool exhausted() const { return info_.num_linesearch_steps >= max_steps_; }
  LinePoint fallback() const { return safe_.rate > 0 || std::isinf(info_.decrease_error) ? safe_ : latest_; }

  const Line& line_;
  const ScaleByZoomLinesearchOptions& options_;
  std::int64_t max_steps_;
  LinePoint latest_;
  /// A point that decreases the objective enough, or the start.
  LinePoint safe_;
  ZoomLinesearchInfo info_;
};

}  // namespace

Transformation<ScaleByZoomLinesearchState> scale_by_zoom_linesearch(
    std::int64_t max_linesearch_steps, const ScaleByZoomLinesearchOptions& options) {
  const Arguments arguments("scale_by_zoom_linesearch");
  const double ceiling = options.max_learning_rate.value_or(1);
  arguments.at_least("max_linesearch_steps", max_linesearch_steps, 1)
      .require(ceiling > 0, "max_learning_rate", "above 0", ceiling)
      .non_negative("tol", options.tol)
      .require(std::isfinite(options.increase_factor) && options.increase_factor > 1, "increase_factor",
               "finite and above 1", options.increase_factor)
      .fraction("slope_rtol", options.slope_rtol)
      .limit("curv_rtol", options.curv_rtol)
      .non_negative("approx_dec_rtol", options.approx_dec_rtol.value_or(0))
      .non_negative("stepsize_precision", options.stepsize_precision);
  const bool keep =
      choice_of(arguments, "initial_guess_strategy", options.initial_guess_strategy, {"keep", "one"}) == 0;
  using S = ScaleByZoomLinesearchState;
  return Line::stage<S>("scale_by_zoom_linesearch")
      .init([](const TreeView& params) { return S{.grad = state_like(params)}; })
      .update([=](Updates& updates, S& state) {
        Line line(updates, state.point);
        ZoomSearch search(line, options, max_linesearch_steps);
        const LinePoint point = search.run(keep && state.learning_rate > 0 ? state.learning_rate : 1);
        state.info = search.info();
        std::move(line).move_to(point, state);
      });
}

}  // namespace optx
