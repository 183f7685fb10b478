// What files hold of a libtorch module beside its parameters: its buffers, and the other names of its tied
// weights. These are not leaves of its tree, so no step or norm can reach them.
#pragma once

#include <unordered_set>

#include "tree/node.hpp"

namespace optx::detail {

/// `tree`, which lies at `path`, with those of them that `wanted` accepts as further leaves.
TreeView as_stored(const TreeView& tree, StoredFilter wanted, const Path& path = {});

/// `tree` with all of them, as PyTorch's load_state_dict wants it.
TreeView as_state_dict(const TreeView& tree);

/// `tree` with those that `source` has too. A tied weight's other name counts only if its values agree there.
TreeView as_stored_in(const TreeView& tree, const TreeView& source);

/// A tree with its buffers, and each tied weight once.
struct WithBuffers {
  explicit WithBuffers(const TreeView& params);

  std::unordered_set<PathHash> buffers;
  TreeView tree;
};

}  // namespace optx::detail
