// The parameters whose own values a SwapInAverages has put aside.
#pragma once

#include <string_view>

#include "optx/state.hpp"
#include "optx/tree_view.hpp"

namespace optx::detail {

/// Until `forget_swap(trained)`, that tree holds the values of `params`, which hold the averages of `state`.
void note_swap(const TreeView& params, const Tree& trained, const StateView& state);
void forget_swap(const Tree& trained);

/// The values that were put aside for this memory, or the memory itself.
TensorView trained_values(const TensorView& memory);

/// Refuses to change the run of a state whose averages are swapped in, since the swap's end would undo that.
void require_not_swapped(std::string_view function, ErasedState state);

}  // namespace optx::detail
