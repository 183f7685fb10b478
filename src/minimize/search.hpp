#pragma once

#include "minimize/objective.hpp"

namespace optx::detail {

struct SearchResult {
  /// None if no lower value was found.
  std::optional<Evaluated> point;
  /// What was not finite in the last try, if no try was finite.
  std::string fault;
};

/// Looks along the line from `start` through `target`, which lies at the step 1, for a point that meets the
/// strong Wolfe conditions (Moré and Thuente 1994). Failing that, it returns the lowest that it met. It
/// goes no further than the first bound.
SearchResult search_towards(Objective& objective, const Evaluated& start, const Vector& target);

}  // namespace optx::detail
