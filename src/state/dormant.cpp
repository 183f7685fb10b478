#include "state/dormant.hpp"

#include <cstring>
#include <mutex>
#include <unordered_set>

#include "state/state_fields.hpp"
#include "tensor/devices.hpp"
#include "tensor/memory.hpp"
#include "tree/surroundings.hpp"

namespace optx::detail {
namespace {

class Registry {
 public:
  void add(const void* data) {
    const std::lock_guard lock(mutex_);
    addresses_.insert(data);
  }
  void remove(const void* data) {
    const std::lock_guard lock(mutex_);
    addresses_.erase(data);
  }
  bool contains(const void* data) {
    const std::lock_guard lock(mutex_);
    return addresses_.contains(data);
  }

 private:
  std::mutex mutex_;
  std::unordered_set<const void*> addresses_;
};

// Never destroyed, since a state with static storage may die at any point of the exit. Nor is it allocated,
// since a restore first asks for it after its writes.
Registry& registry() {
  alignas(Registry) static std::byte memory[sizeof(Registry)];
  static auto* const instance = new (memory) Registry;
  return *instance;
}

Tensor dormant_like(const TensorView& tensor) {
  std::shared_ptr<void> pages = allocate_untouched_zeros(tensor.bytes());
  void* const data = pages.get();
  registry().add(data);
  return Tensor::adopt({data, [kept = std::move(pages)](void* own) { registry().remove(own); }},
                       tensor.dtype(), tensor.shape());
}

void for_each_of(const LeafPaths& leaves, ErasedState state, FunctionRef<void(Tensor&)> visit) {
  for_each_array(state, [&](const StateArray& array) {
    if (!std::holds_alternative<Mirrored>(array.field) && !std::holds_alternative<Unmirrored>(array.field))
      return;
    const TreeRef tree = tree_of(array.field);
    for_each_present(Node(tree), [&](const Path& path, const Node& leaf) {
      if (leaf.owned_tensor() != nullptr && leaves.contains(path.text()))
        visit(const_cast<Tree&>(*leaf.owned()).tensor());
    });
  });
}

}  // namespace

State with_dormant_leaves(const LeafPaths& leaves, FunctionRef<State()> init) {
  if (leaves.empty()) return init();
  const Surrounded surrounded;
  surroundings().untouched_zeros = true;
  State state = init();
  for_each_of(leaves, erase(state), [](Tensor& tensor) {
    if (tensor.size() > 0 && tensor.device().is_cpu() && is_all_zero(tensor)) tensor = dormant_like(tensor);
  });
  return state;
}

void wake_leaves(const StateView& state, const LeafPaths& leaves) {
  for_each_of(leaves, erased_state(state), [](const Tensor& tensor) { registry().remove(tensor.address()); });
}

bool is_all_zero(const TensorView& tensor) {
  if (!tensor.device().is_cpu()) return is_all_zero(copy_on(Device::cpu(), tensor));  // On its way to a file.
  const auto* const bytes = static_cast<const char*>(tensor.data());
  return tensor.size() == 0 || (bytes[0] == 0 && std::memcmp(bytes, bytes + 1, tensor.bytes() - 1) == 0);
}

bool is_dormant(const TensorView& tensor) {
  return registry().contains(tensor.address()) && is_all_zero(tensor);
}

void release_if_dormant(const TensorView& tensor) {
  if (is_dormant(tensor)) forget_pages(const_cast<void*>(tensor.data()), tensor.bytes());
}

}  // namespace optx::detail
