#include "wrappers/restart.hpp"

#include "optx/wrappers/precision.hpp"
#include "state/state_parts.hpp"

namespace optx::detail {

void restart_inner(const Definition& inner, Updates& updates, State& state) {
  // A half-typed leaf is shown as one, although its master weight stands in until the update ends.
  const TreeView params = params_of(scope_of(updates), [&](const Leaf& leaf) -> const TensorView& {
    const Group& group = *leaf.group;
    return scope_of(updates).plan.view_of(
        group.stored && size_of(group.dtype) == 2 ? *group.stored : group.params, leaf);
  });
  State fresh = inner.init(with_context(params, context_for(scope_of(updates))));
  open_ledgers(inner, updates, erase(fresh));
  const std::vector<StatePart> before = parts_of(erase(state));
  const std::vector<StatePart> after = parts_of(erase(fresh));
  for (std::size_t i = 0; before.size() == after.size() && i < after.size(); ++i) {
    if (before[i].ledger() != nullptr && after[i].ledger() != nullptr)
      after[i].ledger()->set_rate = before[i].ledger()->set_rate;
    // The old ledgers know what comes before the wrapper.
    const Provenance* provenance = before[i].provenance();
    if (provenance != nullptr && after[i].provenance() != nullptr &&
        provenance->leaves == after[i].provenance()->leaves)
      after[i].ledger()->provenance = before[i].ledger()->provenance;
    // Master weights are the parameters, and not history to be forgotten.
    auto* old = before[i].as<MasterWeightsState>();
    auto* next = after[i].as<MasterWeightsState>();
    if (old == nullptr || next == nullptr) continue;
    defer(updates, Deferred::Kind::rounding, [old, next](Updates& final) {
      final.flush();
      next->master = old->master;
      next->correction = old->correction;
      next->count = old->count;
    });
  }
  keep_for_update(scope_of(updates), std::exchange(state, std::move(fresh)));  // Pending stages still use it.
}

}  // namespace optx::detail
