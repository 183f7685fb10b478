// From the named tensors of a file to a tree.
#pragma once

#include <map>
#include <vector>

#include "io/safetensors/archive.hpp"

namespace optx::detail {

/// Reads `chosen`, which is sorted by name, into a new tree. Tensors go where the file's layout puts them,
/// and others are nested at each "/". Unless `whole`, containers that hold none of `chosen` are left out.
Tree read_tree(const Archive& archive, const std::vector<const StoredTensor*>& chosen, bool whole);

using LoadedTensors = std::map<std::string_view, Tensor>;

/// Builds the subtree `name` from tensors that have been read, all of which lie within it.
Tree assemble_tree(std::string_view where, std::string_view name, std::string_view layout,
                   LoadedTensors tensors);

/// The "extra" tree of a checkpoint.
Tree read_extra(const Archive& archive);

}  // namespace optx::detail
