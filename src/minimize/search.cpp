#include "minimize/search.hpp"

#include <cmath>

namespace optx::detail {
namespace {

// The two conditions' constants, and the relative width at which an interval is given up.
constexpr double kDecrease = 1e-3;
constexpr double kCurvature = 0.9;
constexpr double kNarrowest = 0.1;
constexpr int kFiniteTries = 20;
/// Each is ten times nearer than the last.
constexpr int kOtherTries = 40;

struct Try {
  double step;
  /// Less the start's.
  double value;
  double slope;

  /// On the objective less a line of this slope.
  Try tilted(double by) const { return {step, value - by * step, slope - by}; }
};

/// Where the cubic that fits both has its minimum; not finite if it has none.
double cubic_minimum(const Try& a, const Try& b) {
  const double mix = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step);
  const double size = std::max({std::abs(mix), std::abs(a.slope), std::abs(b.slope)});
  const double root = std::copysign(
      size * std::sqrt(std::pow(mix / size, 2) - (a.slope / size) * (b.slope / size)), b.step - a.step);
  return b.step - (b.step - a.step) * (b.slope + root - mix) / (b.slope - a.slope + 2 * root);
}

/// The minimum of the parabola with both values and the first slope.
double parabola_minimum(const Try& a, const Try& b) {
  const double width = b.step - a.step;
  return a.step + width * a.slope / (2 * (a.slope - (b.value - a.value) / width));
}

/// Where the line through both slopes is zero.
double secant_zero(const Try& a, const Try& b) {
  return b.step + (a.step - b.step) * b.slope / (b.slope - a.slope);
}

/// The steps between which a good one is sought.
struct Interval {
  /// The lowest so far.
  Try low;
  /// The other end of the bracket, which means nothing until `brackets`.
  Try other;
  bool brackets = false;

  /// Takes in a try, and returns the next step. The four cases are those of the paper's section 4.
  double narrow(const Try& latest, double tilt) {
    const Try l = low.tilted(tilt);
    const Try t = latest.tilted(tilt);
    const auto distance = [&](double step) { return std::abs(step - t.step); };
    const double cubic = cubic_minimum(l, t);
    if (t.value > l.value) {
      brackets = true;
      other = latest;
      const double parabola = parabola_minimum(l, t);
      return std::abs(cubic - l.step) < std::abs(parabola - l.step) ? cubic : (cubic + parabola) / 2;
    }
    const double secant = secant_zero(l, t);
    const Try before = std::exchange(low, latest);
    if (t.slope * std::copysign(1.0, l.slope) < 0) {
      brackets = true;
      other = before;
      return distance(cubic) > distance(secant) ? cubic : secant;
    }
    const double farthest = brackets ? other.step : t.step + 4 * (t.step - l.step);
    if (std::abs(t.slope) >= std::abs(l.slope))
      return brackets ? cubic_minimum(other.tilted(tilt), t) : farthest;
    const double beyond = (cubic - t.step) * (t.step - l.step) > 0 && std::isfinite(cubic) ? cubic : farthest;
    if (!brackets) {
      const double nearest = l.step == 0 ? 0 : t.step + 1.1 * (t.step - l.step);
      return std::min(std::max(distance(beyond) > distance(secant) ? beyond : secant, nearest), farthest);
    }
    const double guess = distance(beyond) < distance(secant) ? beyond : secant;
    const double limit = t.step + 0.66 * (other.step - t.step);
    return distance(guess) < distance(limit) ? guess : limit;
  }

  double width() const { return std::abs(other.step - low.step); }
  double middle() const { return (low.step + other.step) / 2; }
  bool holds(double step) const { return (step - low.step) * (other.step - step) > 0; }
};

}  // namespace

SearchResult search_towards(Objective& objective, const Evaluated& start, const Vector& target) {
  const Vector direction = difference(target, start.x);
  const Try origin{0, 0, dot_of(direction, start.grad)};
  SearchResult result;
  if (!(origin.slope < 0)) return result;
  const auto evaluate = [&](double step) {
    Vector x = target;  // Which may lie exactly on a bound.
    for (std::size_t i = 0; step != 1 && i < x.size(); ++i) x[i] = start.x[i] + step * direction[i];
    return objective.at(std::move(x));
  };

  Interval interval{origin, origin};
  // The paper first works on the objective less the decrease that it asks for.
  double tilt = kDecrease * origin.slope;
  double longest_step = std::min(objective.box().room(start.x, direction), 1e10);
  double widths[2] = {2 * longest_step, longest_step};
  double step = std::min(1.0, longest_step);
  for (int finite = 0, others = 0; finite < kFiniteTries && others < kOtherTries;) {
    Evaluated point = evaluate(step);
    if (!point.fault.empty()) {
      if (finite == 0) result.fault = point.fault;
      ++others;
      // The edge of the domain lies somewhere before this step.
      if (step > interval.low.step) longest_step = (interval.low.step + step) / 2;
      step = interval.low.step + (step - interval.low.step) / 10;
      continue;
    }
    if (point.x == start.x && others > 0) break;
    ++finite;
    result.fault.clear();
    const Try latest{step, rise(start, point), dot_of(direction, point.grad)};
    const bool decreases = latest.value <= kDecrease * origin.slope * step;
    if (decreases && std::abs(latest.slope) <= -kCurvature * origin.slope) return {std::move(point), {}};
    if (point.value < (result.point ? result.point->value : start.value)) result.point = std::move(point);

    if (decreases && latest.slope >= 0) tilt = 0;
    double next = interval.narrow(latest, !decreases && latest.value <= interval.low.value ? tilt : 0);
    if (interval.brackets) {
      if (!interval.holds(next) || interval.width() >= 0.66 * widths[0]) next = interval.middle();
      widths[0] = std::exchange(widths[1], interval.width());
      if (interval.width() <= kNarrowest * std::max(interval.low.step, interval.other.step)) break;
    }
    next = std::min(next, longest_step);
    if (!(next > 0) || next == step) break;
    step = next;
  }
  return result;
}

}  // namespace optx::detail
