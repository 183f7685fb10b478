#include "mpi/placement.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

std::size_t bytes_of(const Placement& leaf) {
  return leaf.shape.count() * size_of(arithmetic_dtype(leaf.dtype));
}

}  // namespace

LeafValues<Placement> place_leaves(const TreeView& params, int owners) {
  ResolvedLeaves resolved;
  std::vector<Placement*> leaves;
  for_each_tensor(params, [&](const Path& path, const TensorView& param) {
    const auto leaf = std::make_shared<Placement>(Placement{kEveryRank, param.dtype(), param.shape()});
    resolved.entries.push_back({path.hash, leaf});
    leaves.push_back(leaf.get());
  });
  if (owners > 0) {
    std::stable_sort(leaves.begin(), leaves.end(),
                     [](const Placement* a, const Placement* b) { return bytes_of(*a) > bytes_of(*b); });
    std::vector<std::size_t> loads(static_cast<std::size_t>(owners));
    for (Placement* leaf : leaves) {
      const auto lightest = std::min_element(loads.begin(), loads.end());
      leaf->owner = static_cast<int>(lightest - loads.begin());
      *lightest += bytes_of(*leaf);
    }
  }
  return {std::move(resolved).seal()};
}

void fit_leaves(const Updates& updates, const LeafValues<Placement>& placements) {
  const Scope& scope = scope_of(updates);
  const std::span<const void*> all = bind_values(scope, placements.resolved.get());
  // Without parameters the type came from the gradient, and the ranks' gradients need not have the same.
  if (!scope.plan.has_params) {
    set_dtypes(scope, [&](std::size_t i) {
      const Leaf& leaf = *scope.leaves[i];
      return all[i] != nullptr && leaf.group->stages.empty() ? static_cast<const Placement*>(all[i])->dtype
                                                             : leaf.dtype();
    });
  }
  auto next = all.begin();
  for (Leaf* leaf : scope.leaves) {
    const auto* placed = static_cast<const Placement*>(*next++);
    if (placed == nullptr) continue;
    if (leaf->shape == nullptr) leaf->set_shape(placed->shape);
    if (*leaf->shape == placed->shape && leaf->arithmetic() == arithmetic_dtype(placed->dtype)) continue;
    fail(scope.where(), "expected {}{} at {}, as at init, got {}{}", to_string(placed->dtype),
         to_string(placed->shape), scope.plan.path_of(*leaf), to_string(leaf->dtype()),
         to_string(*leaf->shape));
  }
}

}  // namespace optx::detail
