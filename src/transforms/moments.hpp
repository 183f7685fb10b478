// What the transformations that keep moving averages have in common.
#pragma once

#include <cmath>
#include <cstdint>

namespace optx::detail {

/// 1 / (1 - decay^count): the factor that undoes an average's start from zero.
inline double debias_factor(double decay, std::int64_t count) {
  return 1 / (1 - std::pow(decay, static_cast<double>(count)));
}

}  // namespace optx::detail
