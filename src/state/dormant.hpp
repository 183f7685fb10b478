// The state of frozen parameters. It is zeros in pages that nothing has written, which the system backs with
// no memory. So it has its full shapes, and whatever writes to it need not know.
#pragma once

#include <set>
#include <string>

#include "optx/state.hpp"

namespace optx::detail {

using LeafPaths = std::set<std::string>;

/// Makes the tensors of these leaves dormant if they are zero.
void make_dormant(const StateRef& state, const LeafPaths& leaves);

/// Makes the tensors of these leaves count as memory again, whatever they hold.
void wake_leaves(const StateRef& state, const LeafPaths& leaves);

/// True if the tensor was made dormant and is still all zeros.
bool is_dormant(const TensorView& tensor);
/// For contiguous memory.
bool is_all_zero(const TensorView& tensor);

/// Gives back the pages of a dormant tensor over which zeros have been written.
void release_if_dormant(const TensorView& tensor);

}  // namespace optx::detail
