#pragma once

#include "compose/definition.hpp"

namespace optx::detail {

/// Sums updates over several calls, in two trees of a state.
struct Accumulator {
  Tree& sums;
  /// For each leaf, bools: it had a dense update, it had a row-sparse one, then one for each row so named.
  Tree& received;
  /// `sums` holds the sums divided by this.
  double divisor = 1;

  static StateFacts facts();
  static Tree nothing_received(const TreeView& params);
  void check(const Updates& updates) const;

  /// Adds the updates to the sums, which are then held divided by `next_divisor`, and makes them zero.
  void absorb(Updates& updates, double next_divisor = 1) const;
  /// Makes the updates `weight` times the sums with them, and starts again.
  void drain(Updates& updates, double weight) const;
};

}  // namespace optx::detail
