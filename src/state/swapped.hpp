// The parameters whose own values a SwapInAverages has put aside.
#pragma once

#include <string_view>

#include "optx/transforms/averaging.hpp"

namespace optx::detail {

struct Swap {
  /// The states whose averages the parameters hold. A copy of one notes the swap too, but may go on stepping.
  std::vector<const ParamsEmaState*> averages;
  Tree trained;
  /// Each parameter's memory, and its leaf of `trained`.
  std::vector<std::pair<TensorView, TensorView>> leaves{};
};

/// The swaps of `state` that are alive. The oldest come first: of nested swaps, only that one has trained
/// values.
using Swaps = std::vector<std::shared_ptr<const Swap>>;
Swaps swaps_of(const StateView& state);

/// The values that one of the swaps has put aside for this memory, or the memory itself.
TensorView trained_values(const Swaps& swaps, const TensorView& memory);

/// Refuses to change the run of a state whose averages are swapped in, since the swap's end would undo that.
void require_not_swapped(std::string_view function, ErasedState state);

}  // namespace optx::detail
