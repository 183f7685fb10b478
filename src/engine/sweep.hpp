// Running pending operations.
#pragma once

#include <span>

#include "engine/plan.hpp"

namespace optx::detail {

/// Runs the pending operations of these leaves on all threads, leaving each result at the leaf's destination.
void sweep(Plan& plan, std::span<Leaf* const> leaves);

/// Runs what is pending and has effects, and stores the results in scratch. Stages that can be replayed stay
/// pending instead, unless `always`. `before_reset` is called between the sweep and that bookkeeping.
void settle(
    Plan& plan, std::span<Leaf* const> leaves, bool always, FunctionRef<void()> before_reset = [] {});

/// The last sweep of a step: adds the updates to the parameters.
void finish_in_place(Scope& scope);

/// The last sweep of an update: makes the tree of updates. With `keep_sparse`, an update that is still on its
/// rows comes out row-sparse. Afterwards the leaves have no source.
Tree finish_into_tree(Scope& scope, bool keep_sparse);

}  // namespace optx::detail
