#pragma once

#include "optx/detail/tile.hpp"

namespace optx::detail {

/// What one pair of values adds to a sum. Sums of one operand do not read `b`.
template <class Number>
constexpr Number term_of(SumKind kind, Number a, Number b) {
  if (kind == SumKind::squares) return a * a;
  if (kind == SumKind::products) return a * b;
  if (kind == SumKind::squared_differences) return (a - b) * (a - b);
  if (kind == SumKind::nonzeros) return a != 0 ? 1 : 0;
  return kind == SumKind::magnitudes && a < 0 ? -a : a;
}

}  // namespace optx::detail
