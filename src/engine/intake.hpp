#pragma once

#include "engine/plan.hpp"

namespace optx::detail {

/// Fills the plan's leaves from the gradients, which must fit the plan's parameters if it has any.
void take_in(Plan& plan, const TreeView& grads, std::string_view what);

/// Makes `gradient` the source of a leaf that has no pending operations, after checking it. A row-sparse
/// one is copied; the memory of a dense one must last until the end of the update.
void set_source(Plan& plan, Leaf& leaf, const LeafContent& gradient, std::string_view what);

}  // namespace optx::detail
