#include "state/swapped.hpp"

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "optx/transforms/averaging.hpp"
#include "support/fail.hpp"
#include "tree/node.hpp"

namespace optx::detail {
namespace {

struct Swap {
  const Tree* trained;
  const ParamsEmaState* average;
  /// By the address of the parameter.
  std::unordered_map<const void*, TensorView> values{};
};

std::mutex mutex;
/// The oldest first: of nested swaps, only that one has put trained values aside.
std::vector<Swap> swaps;
/// Spares every step the lock.
std::atomic<bool> any_swap = false;

}  // namespace

void note_swap(const TreeView& params, const Tree& trained, const StateView& state) {
  Swap swap{&trained, &state.find<ParamsEmaState>()};
  zip_leaves(Node(params), Node(trained), [&](const Path&, const Node& param, const Node& own) {
    if (own.owned_tensor() != nullptr)
      swap.values.emplace(std::get<TensorView>(param.content()).address(), *own.owned_tensor());
  });
  const std::lock_guard lock(mutex);
  swaps.push_back(std::move(swap));
  any_swap = true;
}

void forget_swap(const Tree& trained) {
  const std::lock_guard lock(mutex);
  std::erase_if(swaps, [&](const Swap& swap) { return swap.trained == &trained; });
  any_swap = !swaps.empty();
}

TensorView trained_values(const TensorView& memory) {
  const std::lock_guard lock(mutex);
  for (const Swap& swap : swaps) {
    const auto found = swap.values.find(memory.address());
    if (found != swap.values.end() && found->second.shape() == memory.shape()) return found->second;
  }
  return memory;
}

void require_not_swapped(std::string_view function, ErasedState state) {
  if (!any_swap) return;
  const std::lock_guard lock(mutex);
  find_states(state, state_type<ParamsEmaState>(), [&](const void* average) {
    for (const Swap& swap : swaps) {
      if (swap.average == average)
        fail(function, "expected the trained parameters, but a SwapInAverages of this state is still alive");
    }
  });
}

}  // namespace optx::detail
