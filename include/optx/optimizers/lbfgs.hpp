#pragma once

#include <cstdint>
#include <optional>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/linesearch.hpp"

namespace optx {

struct LbfgsOptions {
  std::int64_t memory_size = 10;   ///< How many past steps shape the direction.
  bool scale_init_precond = true;  ///< Scales the first estimate of the inverse Hessian; see scale_by_lbfgs.
  /// None takes each step as it comes. Nothing then notices a projection, which can stall the run.
  std::optional<GradientTransformation> linesearch =
      scale_by_zoom_linesearch(20, {.initial_guess_strategy = "one"});
  OPTX_FIELDS(memory_size, scale_init_precond, linesearch)
};

/// L-BFGS (Liu and Nocedal 1989): scale_by_lbfgs, a factor of -learning_rate (-1 without one), then the line
/// search. Needs `params` and the line search's extra arguments `value`, `grad` and `value_fn`.
GradientTransformation lbfgs(const std::optional<ScalarOrSchedule>& learning_rate = std::nullopt,
                             const LbfgsOptions& options = {});

}  // namespace optx
