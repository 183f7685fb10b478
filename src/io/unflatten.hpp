// From the named tensors of a file to a tree.
#pragma once

#include <vector>

#include "io/archive.hpp"

namespace optx::detail {

/// Reads `chosen`, which is sorted by name, into a new tree. Tensors go where the file's layout puts them,
/// and others are nested at each "/". Unless `whole`, containers that hold none of `chosen` are left out.
Tree read_tree(const Archive& archive, const std::vector<const StoredTensor*>& chosen, bool whole);

/// The "extra" tree of a checkpoint.
Tree read_extra(const Archive& archive);

}  // namespace optx::detail
