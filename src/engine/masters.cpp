#include "engine/masters.hpp"

#include "engine/stages.hpp"
#include "engine/sweep.hpp"

namespace optx::detail {

RefreshRule refresh_rule(DType parameter) {
  return parameter == DType::f16 ? RefreshRule{{}, 0x1p-10, 0x1p-24} : RefreshRule{{}, 0x1p-7, 0x1p-126};
}

void refresh_master(const Scope& scope, Leaf& leaf) {
  if (leaf.stored == nullptr || std::exchange(leaf.refreshes_master, true)) return;
  Arena& arena = scope.plan.arena;
  const std::span<const TensorView*> operands = arena.array<const TensorView*>(2);
  operands[0] = leaf.stored;
  operands[1] = leaf.param;
  const bool was_replayable = leaf.replayable;
  Op& op = append_to_leaf(scope, leaf, builtin_kernels<RefreshRule>(),
                          arena.make(refresh_rule(leaf.stored->dtype())), operands.data());
  // It writes, but a second run changes nothing, so it is no reason to store the update.
  op.replayable = true;
  leaf.replayable = was_replayable;
}

void refresh_masters_now(const Scope& scope) {
  // On stand-ins without an update, so that what the leaves have pending stays so.
  const std::span<Leaf*> stand_ins = scope.plan.arena.array<Leaf*>(scope.leaves.size());
  std::size_t count = 0;
  for (const Leaf* leaf : scope.leaves) {
    if (leaf->stored == nullptr) continue;
    stand_ins[count] =
        scope.plan.arena.make(Leaf{.shape = leaf->shape, .param = leaf->param, .stored = leaf->stored});
    refresh_master(scope, *stand_ins[count++]);
  }
  sweep(scope.plan, stand_ins.first(count));
}

}  // namespace optx::detail
