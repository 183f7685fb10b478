// Newton's step, from the gradients at points close by. L-BFGS's model cannot tell how far the minimum is,
// since it only guesses the curvature of the directions that it has not moved in.
#pragma once

#include "minimize/objective.hpp"

namespace optx::detail {

struct NewtonStep {
  Vector step;
  /// By how much the step should lower the value.
  double fall = 0;
  /// A lower point, found where the objective curves downwards. If there is one, the step is unfinished.
  std::optional<Evaluated> escape{};
};

/// `sizes` has each parameter's typical magnitude. An escape must lower the value by more than `tolerance`.
NewtonStep measure_newton_step(Objective& objective, const Evaluated& point, const Vector& sizes,
                               double tolerance);

}  // namespace optx::detail
