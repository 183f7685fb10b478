// The arithmetic that schedules share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace optx::detail {

inline double ratio(std::int64_t step, std::int64_t steps) {
  return static_cast<double>(step) / static_cast<double>(steps);
}

/// step / steps, which a staircase rounds down without a real division.
inline double periods(std::int64_t step, std::int64_t steps, bool staircase) {
  if (!staircase) return ratio(step, steps);
  const std::int64_t whole = step / steps - (step % steps < 0 ? 1 : 0);
  return static_cast<double>(whole);
}

/// step - origin, held at the ends of the type.
inline std::int64_t steps_since(std::int64_t step, std::int64_t origin) {
  using Limits = std::numeric_limits<std::int64_t>;
  if (origin > 0) return std::max(step, Limits::min() + origin) - origin;
  return std::min(step, Limits::max() + origin) - origin;
}

/// a + b for step counts that are not negative, held at the end of the type.
inline std::int64_t add_steps(std::int64_t a, std::int64_t b) { return steps_since(a, -b); }

/// Falls from 1 at x = 0 to 0 at x = 1.
inline double half_cosine(double x) { return 0.5 * (1 + std::cos(std::numbers::pi * x)); }

/// `start` where `remaining` is 1 and `end` where it is 0.
inline double blend(double start, double end, double remaining) { return (start - end) * remaining + end; }

inline double exponential(double start, double rate, std::int64_t step, std::int64_t steps, bool staircase) {
  return start * std::pow(rate, periods(step, steps, staircase));
}

}  // namespace optx::detail
