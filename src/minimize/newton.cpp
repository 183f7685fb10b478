#include "minimize/newton.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "minimize/search.hpp"

namespace optx::detail {
namespace {

/// A move s from the point, and the change y of the gradient over it.
struct Secant {
  Vector s;
  Vector y;
  double s_dot_y;
};

/// Minimizes the quadratic model along one conjugate direction after another.
class ConjugateDirections {
 public:
  ConjugateDirections(Objective& objective, const Evaluated& point, const Vector& sizes, double tolerance)
      : objective_(objective), point_(point), sizes_(sizes), tolerance_(tolerance) {
    const Box& box = objective.box();
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const double gap = (point.grad[i] > 0 ? box.lower[i] : box.upper[i]) - point.x[i];
      const bool is_held =
          point.grad[i] != 0 ? std::abs(gap) <= resolution(i, 0.75) : box.lower[i] == box.upper[i];
      if (!is_held) free_.push_back(i);
      result_.step[i] = is_held ? gap : 0;
      result_.fall -= result_.step[i] * point.grad[i];
    }
  }

  NewtonStep solve() && {
    // The limits keep the evaluations in proportion to those of the fit so far.
    const auto spent = static_cast<std::size_t>(objective_.evaluations());
    const bool are_few = free_.size() <= std::clamp<std::size_t>(spent, 32, 500);
    if (are_few) {
      along_axes();
    } else {
      along_gradients(10 + spent / 4, false);
      along_gradients(10 + spent / 8, true);
    }
    if (!are_few || met_flat_) {
      // The way down from a saddle may still be unexplored. This residual is too small to add to the step.
      for (const std::size_t i : free_) residual_[i] = 1e-100 * std::sin(static_cast<double>(i * i + 1));
      along_gradients(10, false);
    }
    return std::move(result_);
  }

 private:
  /// Gives the whole step, whatever the units of the parameters.
  void along_axes() {
    for (const std::size_t i : free_) {
      Vector axis(sizes_.size());
      axis[i] = 1;
      if (!result_.escape) minimize_along(axis);
    }
  }

  /// Conjugate gradients, on the parameters as they are or in units of their sizes.
  void along_gradients(std::size_t iterations, bool rescales) {
    secants_.clear();
    double first = 0;
    for (std::size_t k = 0; k < iterations && !result_.escape; ++k) {
      Vector seed(sizes_.size());
      for (const std::size_t i : free_) seed[i] = residual_[i] * (rescales ? sizes_[i] * sizes_[i] : 1);
      const double squares = dot_of(seed, residual_);
      if (k == 0) first = squares;
      if (!(squares > 1e-12 * first) || !minimize_along(seed)) return;
      if (secants_.size() > 1) secants_.pop_front();
    }
  }

  /// Returns whether the objective curves upwards along the part of `seed` that is conjugate to the others.
  bool minimize_along(const Vector& seed) {
    Vector direction = seed;
    for (const Secant& each : secants_) add_to(direction, -dot_of(each.y, direction) / each.s_dot_y, each.s);
    // The second term keeps the seed's own part from being lost in rounding.
    const Evaluated end = probe(direction, std::max(step_within(direction, 0.5), step_within(seed, 0.75)));
    Secant secant = secant_to(end);
    const double slope = dot_of(secant.s, residual_);
    const double curvature = std::abs(secant.s_dot_y != 0 ? secant.s_dot_y : slope);
    const double length = slope != 0 ? -slope / curvature : 0;
    add_to(result_.step, length, secant.s);
    result_.fall -= length * slope / 2;
    const double across = step_within(secant.s, 0);
    if (std::isfinite(across) &&
        (is_stationary_ || std::abs(secant.s_dot_y) * across * across <= rounding_of(point_.value)))
      look_across(secant.s);
    met_flat_ |= secant.s_dot_y == 0;
    if (!(secant.s_dot_y > 0)) {
      try_to_escape(end, secant.s);
      return false;
    }
    add_to(residual_, length, secant.y);
    secants_.push_back(std::move(secant));
    return true;
  }

  /// A point far enough along the direction, either way, that the slope has changed by more than rounding.
  Evaluated probe(Vector direction, double step) {
    const auto room = [&] { return objective_.box().room(point_.x, direction); };
    const auto turn = [&] { std::ranges::transform(direction, direction.begin(), std::negate()); };
    if (dot_of(direction, residual_) > 0) turn();
    if (room() < step) turn();
    std::optional<Evaluated> end;
    for (int tries = 0; tries < 20; ++tries) {
      Vector x = point_.x;
      add_to(x, step, direction);
      Evaluated next = objective_.at(std::move(x));
      if (!next.fault.empty()) {
        if (end) break;
        turn();
        step /= 4;
        continue;
      }
      end = std::move(next);
      const Secant secant = secant_to(*end);
      const double wanted = 1e-3 * std::abs(dot_of(secant.s, residual_));
      if (std::abs(secant.s_dot_y) >= wanted || step >= room()) break;
      step = std::min(step * std::min(4 * wanted / std::abs(secant.s_dot_y), 1e4), room());
    }
    if (!end) throw FitEnds(MinimizeStatus::not_finite, "the objective is not finite around the best point");
    return std::move(*end);
  }

  /// Looks for a lower point along a direction without upward curvature.
  void try_to_escape(const Evaluated& end, const Vector& direction) {
    if (end.grad == point_.grad && dot_of(direction, end.grad) == 0 && !is_rounding(point_, end))
      throw FitEnds(MinimizeStatus::no_progress,
                    "the value changes where the gradient is 0; check the gradient");
    if (rise(point_, end) > 0) return;
    Vector target = end.x;
    add_to(target, 100, direction);
    offer(search_towards(objective_, end, target).point.value_or(end));
  }

  /// The gradients say nothing about what lies beyond a plateau.
  void look_across(const Vector& direction) {
    for (const double share : {0.5, -0.5}) {
      Vector x = point_.x;
      add_to(x, share * step_within(direction, 0), direction);
      if (!result_.escape) offer(objective_.at(std::move(x)));
    }
  }

  void offer(Evaluated other) {
    if (other.fault.empty() && other.value < point_.value - tolerance_ && !is_rounding(point_, other))
      result_.escape = std::move(other);
  }

  Secant secant_to(const Evaluated& end) const {
    Secant secant{difference(end.x, point_.x), difference(end.grad, point_.grad), 0};
    secant.s_dot_y = dot_of(secant.s, secant.y);
    return secant;
  }

  /// A parameter's size times this power of its dtype's epsilon.
  double resolution(std::size_t i, double power) const {
    return sizes_[i] * std::pow(objective_.epsilon(i), power);
  }

  /// The longest step that moves no parameter by more than that resolution.
  double step_within(const Vector& direction, double power) const {
    double step = HUGE_VAL;
    for (const std::size_t i : free_) step = std::min(step, resolution(i, power) / std::abs(direction[i]));
    return step;
  }

  Objective& objective_;
  const Evaluated& point_;
  const Vector& sizes_;
  double tolerance_;
  bool is_stationary_ = std::ranges::all_of(point_.grad, std::logical_not());
  bool met_flat_ = false;
  /// The parameters that no bound holds.
  std::vector<std::size_t> free_;
  std::deque<Secant> secants_;
  /// The model's gradient at the end of the step so far.
  Vector residual_ = point_.grad;
  NewtonStep result_{Vector(sizes_.size())};
};

}  // namespace

NewtonStep measure_newton_step(Objective& objective, const Evaluated& point, const Vector& sizes,
                               double tolerance) {
  return ConjugateDirections(objective, point, sizes, tolerance).solve();
}

}  // namespace optx::detail
