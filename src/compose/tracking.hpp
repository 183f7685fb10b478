// For stages whose state follows the parameters, also those that had no gradient.
#pragma once

#include "compose/definition.hpp"

namespace optx::detail {

/// The parameters' values in the dtypes of state.
inline Tree state_copy_of(const TreeView& params) {
  Tree copy = state_like(params);
  TreeRef(copy).copy_from(params);
  return copy;
}

/// Calls `append`, whose stages must hand the update on unchanged, with absent leaves counting as zero.
/// Leaves that were absent or zero are so again afterwards.
template <class Append>
void observe_all_leaves(Updates& updates, Append append) {
  const InnerUpdates were_absent(updates, [](const Leaf& leaf) { return leaf.is_absent(); });
  InnerUpdates were_still(updates, [](const Leaf& leaf) { return leaf.is_absent() || leaf.is_zero(); });
  fill_absent(updates);
  append();
  were_still.set_to_zero();
  make_absent(were_absent);
}

}  // namespace optx::detail
