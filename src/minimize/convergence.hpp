// Decides whether a fit has reached a minimum. Short steps alone do not show that, so they only prompt a
// measurement of the distance that is left.
#pragma once

#include "minimize/objective.hpp"

namespace optx::detail {

class Convergence {
 public:
  Convergence(Objective& objective, const MinimizeOptions& options, const Evaluated& start);

  void note_step(const Evaluated& point);
  /// Whether the steps have stopped lowering the value, or L-BFGS has crept on for long.
  bool is_due() const;
  /// Returns a point that is lower than any so far, or throws FitEnds.
  Evaluated examine();

 private:
  /// The fall of the value that is too small to go on for.
  double tolerance() const;
  /// Each parameter's typical magnitude, which is never 0.
  Vector sizes() const;
  /// A lower point well past the step's end, as there is past a point of inflection.
  std::optional<Evaluated> look_beyond(const Vector& step) const;
  std::optional<Evaluated> search_along(const Vector& step) const;
  [[noreturn]] void converge(const char* why);

  Objective& objective_;
  double value_tolerance_;
  /// The user's optimizer takes all the steps, so the points that `examine` finds are not kept.
  bool has_optimizer_;
  Evaluated lowest_;
  /// How far the value has fallen since the start.
  double fall_ = 0;
  /// The fall of the value in the last step that lowered it.
  double last_fall_ = 0;
  /// The largest magnitude that each parameter has had.
  Vector reach_;
  /// Since the last examination.
  std::size_t steps_ = 0;
  std::int64_t flat_steps_ = 0;
  std::int64_t patience_;
  /// Examinations in a row that gained less than the value's rounding.
  int futile_ = 0;
};

}  // namespace optx::detail
