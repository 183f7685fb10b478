// Which rank looks after each leaf.
#pragma once

#include "engine/record/bind.hpp"

namespace optx::detail {

inline constexpr int kEveryRank = -1;

/// What the ranks agreed about a leaf at `init`.
struct Placement {
  int owner;
  DType dtype;
  Shape shape;

  bool is_held_by(int rank) const { return owner == kEveryRank || owner == rank; }
};

/// With `owners` ranks, gives out the leaves from large to small, each to the rank that has the fewest bytes
/// so far. With none, every rank holds every leaf.
LeafValues<Placement> place_leaves(const TreeView& params, int owners);

/// Refuses leaves that are not those of `init`, and tells those whose gradient is absent their shapes.
void fit_leaves(const Updates& updates, const LeafValues<Placement>& placements);

}  // namespace optx::detail
