#include "wrappers/restart.hpp"

#include <algorithm>

#include "state/state_parts.hpp"

namespace optx::detail {
namespace {

void copy_fields(const StatePart& from, const StatePart& to, FieldRole role) {
  for (std::size_t i = 0; i < std::min(from.fields.size(), to.fields.size()); ++i) {
    const PartField& old = from.fields[i];
    const PartField& next = to.fields[i];
    if (!next.holds(role) || old.name != next.name) continue;
    next.tree() != nullptr ? void(*next.tree() = *old.tree())
                           : tree_of(next.field).copy_from(tree_of(old.field));
  }
}

}  // namespace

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
    if (before[i].state.type->id != after[i].state.type->id) continue;
    // Neither the numbers that the user has set nor master weights are history to be forgotten.
    copy_fields(before[i], after[i], FieldRole::hyperparameters);
    if (std::ranges::none_of(after[i].fields,
                             [](const PartField& each) { return each.holds(FieldRole::master_copy); }))
      continue;
    defer(updates, Deferred::Kind::rounding, [old = before[i].state, next = after[i].state](Updates& final) {
      final.flush();
      copy_fields(parts_of(old).front(), parts_of(next).front(), FieldRole::master_copy);
    });
  }
  keep_for_update(scope_of(updates), std::exchange(state, std::move(fresh)));  // Pending stages still use it.
}

}  // namespace optx::detail
