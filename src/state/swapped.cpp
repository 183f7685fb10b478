#include "state/swapped.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace optx::detail {

Swaps swaps_of(const StateView& state) {
  Swaps alive;
  for (const ParamsEmaState* average : state.find_all<ParamsEmaState>()) {
    for (const auto& noted : average->swaps) {
      if (auto swap = noted.lock()) alive.push_back(std::move(swap));
    }
  }
  return alive;
}

TensorView trained_values(const Swaps& swaps, const TensorView& memory) {
  for (const auto& swap : swaps) {
    for (const auto& [param, trained] : swap->leaves) {
      if (param.address() == memory.address() && param.shape() == memory.shape()) return trained;
    }
  }
  return memory;
}

void require_not_swapped(std::string_view function, ErasedState state) {
  find_states(state, state_type<ParamsEmaState>(), [&](const void* average) {
    for (const auto& noted : static_cast<const ParamsEmaState*>(average)->swaps) {
      if (const auto swap = noted.lock(); swap && std::ranges::count(swap->averages, average) > 0)
        fail(function, "expected the trained parameters, but a SwapInAverages of this state is still alive");
    }
  });
}

}  // namespace optx::detail
