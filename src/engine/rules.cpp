#include "engine/rules.hpp"

#include <cmath>

namespace optx::detail {

ScalesRule wide_scale(long double factor, DType arithmetic) {
  const long double limit = arithmetic == DType::f64 ? 1e300L : 1e35L;
  const long double magnitude = std::abs(factor);
  const bool fits =
      magnitude == 0 || !std::isfinite(magnitude) || (magnitude < limit && magnitude * limit > 1);
  const long double first = fits ? factor : std::sqrt(magnitude);
  return {.factors = {static_cast<double>(first), fits ? 1 : static_cast<double>(factor / first), 1, 1, 1},
          .count = 2};
}

}  // namespace optx::detail
