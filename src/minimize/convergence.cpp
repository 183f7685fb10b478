#include "minimize/convergence.hpp"

#include <algorithm>
#include <cmath>

#include "minimize/newton.hpp"
#include "minimize/search.hpp"

namespace optx::detail {

Convergence::Convergence(Objective& objective, const MinimizeOptions& options, const Evaluated& start)
    : objective_(objective),
      value_tolerance_(options.value_tolerance),
      has_optimizer_(options.optimizer.has_value()),
      lowest_(start),
      reach_(start.x.size()),
      patience_(has_optimizer_ ? 10 : 1) {
  note_step(start);
  flat_steps_ = 0;
}

void Convergence::note_step(const Evaluated& point) {
  for (std::size_t i = 0; i < reach_.size(); ++i) reach_[i] = std::max(reach_[i], std::abs(point.x[i]));
  const double fall = -rise(lowest_, point);
  if (fall > 0) {
    fall_ += fall;
    last_fall_ = fall;
    lowest_ = point;
  }
  flat_steps_ = fall > tolerance() ? 0 : flat_steps_ + 1;
  ++steps_;
}

bool Convergence::is_due() const {
  return flat_steps_ >= patience_ || (!has_optimizer_ && steps_ > 100 + 5 * reach_.size());
}

Evaluated Convergence::examine() {
  if (!is_rounding(objective_.best(), lowest_)) note_step(objective_.best());
  const std::int64_t before = objective_.evaluations();
  objective_.set_keeps_best(!has_optimizer_);
  const Vector typical = sizes();
  NewtonStep newton = measure_newton_step(objective_, lowest_, typical, tolerance());
  const auto is_within = [&](double least, double power) {
    for (std::size_t i = 0; i < typical.size(); ++i) {
      const double share = std::pow(std::max(least, objective_.epsilon(i)), power);
      if (!(std::abs(newton.step[i]) <= share * typical[i])) return false;
    }
    return true;
  };

  const bool is_near = is_within(value_tolerance_, 0.5);
  std::optional<Evaluated> lower = std::move(newton.escape);
  // The falls shrink this slowly where the curvature vanishes.
  if (!lower && is_near && newton.fall > 0.01 * last_fall_) lower = look_beyond(newton.step);
  if (!lower) {
    constexpr const char* kRounding = "the minimum is reached as closely as rounding allows";
    if (is_near && newton.fall <= tolerance()) converge("the minimum is within value_tolerance");
    // An optimizer's steps are shorter than Newton's, and so are lost in rounding sooner.
    if (has_optimizer_ && is_within(0, 0.7)) converge(kRounding);
    lower = search_along(newton.step);
    futile_ = lower && !is_rounding(*lower, lowest_) ? 0 : futile_ + 1;
    if (is_near && futile_ > 0) converge(kRounding);
    if (futile_ > 8 && newton.fall <= rounding_of(lowest_.value)) converge(kRounding);
    if (!lower) {
      // Whatever type it returns, the objective may be a long sum in f32.
      if (newton.fall <= 1e-5 * std::abs(lowest_.value)) converge(kRounding);
      throw FitEnds(MinimizeStatus::no_progress, "no lower value lies where the gradient points to one");
    }
  }
  objective_.set_keeps_best(true);
  // So that examinations take a bounded share of the evaluations.
  patience_ = has_optimizer_ ? 2 * patience_ : (objective_.evaluations() - before) / 2 + 1;
  flat_steps_ = 0;
  steps_ = 0;
  return std::move(*lower);
}

double Convergence::tolerance() const {
  if (has_optimizer_) return value_tolerance_ * fall_;
  // The value is too large a measure if a constant was added, and too small if the minimum is 0. The fall is
  // too large after a far start, so it counts only up to 1.
  const double fall = std::min(fall_, 1.0);
  return value_tolerance_ * std::min(std::max(std::abs(lowest_.value), value_tolerance_ * fall), fall);
}

Vector Convergence::sizes() const {
  Vector sizes(reach_.size());
  for (std::size_t i = 0; i < sizes.size(); ++i)
    sizes[i] = std::max(std::abs(lowest_.x[i]), 0.01 * (reach_[i] > 0 ? std::min(reach_[i], 1.0) : 1));
  return sizes;
}

std::optional<Evaluated> Convergence::look_beyond(const Vector& step) const {
  Vector x = lowest_.x;
  add_to(x, 1e3, step);
  Evaluated beyond = objective_.at(std::move(x));
  if (!beyond.fault.empty() || beyond.value >= lowest_.value - 1e3 * tolerance() ||
      is_rounding(beyond, lowest_))
    return {};
  return beyond;
}

std::optional<Evaluated> Convergence::search_along(const Vector& step) const {
  Vector target = lowest_.x;
  for (std::size_t i = 0; i < target.size(); ++i)
    target[i] += objective_.box().room(i, target[i], step[i]) > 0 ? step[i] : 0;
  return search_towards(objective_, lowest_, target).point;
}

void Convergence::converge(const char* why) {
  objective_.prefer(lowest_);
  throw FitEnds(MinimizeStatus::converged, why);
}

}  // namespace optx::detail
