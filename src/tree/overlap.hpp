#pragma once

#include "optx/tree_view.hpp"

namespace optx::detail {

/// Throws, naming both paths, if two values of the tree share a byte. Interleaved leaves that do not, such as
/// neighbouring blocks of one matrix, pass.
void refuse_overlap(const TreeView& tree);

}  // namespace optx::detail
