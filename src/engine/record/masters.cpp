#include "engine/record/masters.hpp"

#include <algorithm>

#include "engine/record/stages.hpp"
#include "engine/record/sweep.hpp"

namespace optx::detail {
namespace {

RefreshRule refresh_rule(DType parameter) {
  return parameter == DType::f16 ? RefreshRule{.epsilon = 0x1p-10, .smallest = 0x1p-24}
                                 : RefreshRule{.epsilon = 0x1p-7, .smallest = 0x1p-126};
}

bool is_corrected(const Group& group) { return group.params.storage.layout == Layout::corrected; }

/// For a rule that takes the parameter and then its master weight, or its correction.
template <class Rule>
Stage stage_on_both(const Scope& scope, const Group& group, const Rule& rule) {
  Arena& arena = scope.plan.arena;
  const Operand second = is_corrected(group) ? group.params.parts[1] : group.params;
  Stage stage = rule_stage(scope, builtin_kernels<Rule>(), arena.make(rule),
                           *arena.make(std::array{*group.stored, second}));
  stage.name = "master_weights";
  return stage;
}

Stage final_stage(const Scope& scope, const Group& group) {
  const DType param = group.stored->storage.dtype;
  if (is_corrected(group))
    return stage_on_both(scope, group, CorrectionRule{{param, group.params.parts[1].storage.dtype}});
  return stage_on_both(
      scope, group, MasterWeightRule{.refresh = refresh_rule(param), .refreshes = !group.refreshes_master});
}

ByLeaf<const Group*> copies_of_groups(const Scope& scope) {
  const std::span<Group* const> groups = groups_of(scope);
  const std::span<Group> copies = scope.plan.arena.array<Group>(groups.size());
  for (std::size_t i = 0; i < groups.size(); ++i) copies[groups[i]->key = i] = *groups[i];
  return {scope, [&](std::size_t i) { return &copies[scope.leaves[i]->group->key]; }};
}

void write_out_corrected(const Scope& scope) {
  const InnerUpdates corrected(scope, [](const Leaf& leaf) { return is_corrected(*leaf.group); });
  Plan& plan = scope.plan;
  with_temporary_groups(scope_of(corrected), Form::dense, [&] {
    for (Group* group : groups_of(scope_of(corrected))) group->continue_from(group->params);
    store_at(scope_of(corrected), [&](const Leaf& leaf) {
      Cell& cell = plan.table[leaf.group->params.column][leaf.index];
      if (cell.data == nullptr) cell = cell_of(*plan.arena.make(plan.scratch(DType::f32, *leaf.shape)));
      return cell.data;
    });
  });
}

}  // namespace

Masters corrected_masters(const Scope& scope, const Column& corrections) {
  const Column copies = new_column(scope);
  for (const Leaf* leaf : scope.leaves)
    copies.cells[leaf->index] = {
        nullptr, &scope.plan.view_of(leaf->group->stored.value_or(leaf->group->params), *leaf)};
  return {copies, corrections};
}

MastersInPlace::MastersInPlace(const Scope& scope, const Masters& masters)
    : scope_(scope), before_(copies_of_groups(scope)) {
  for (Group* group : groups_of(scope)) {
    if (!group->stored) group->stored = group->params;
    group->params = {masters.copies.id, {DType::f32, Layout::contiguous}, Role::master};
    if (const std::optional<Column>& corrections = masters.corrections) {
      const Operand correction{corrections->id, storage_of(*corrections->cells[group->sample].view)};
      group->params.storage.layout = Layout::corrected;
      group->params.parts = scope.plan.arena.make(std::array{*group->stored, correction})->data();
    }
    group->dtype = DType::f32;
    group->refreshes_master = false;
  }
}

MastersInPlace::~MastersInPlace() {
  for (Group* group : groups_of(scope_)) {
    const Group& before = *before_[group->sample];
    group->dtype = before.dtype;
    if (stays_) continue;
    group->params = before.params;
    group->stored = before.stored;
  }
}

OtherParams::OtherParams(const Scope& scope, const Column& values) : before_(copies_of_groups(scope)) {
  const auto dtype_at = [&](std::size_t i) {
    return static_cast<std::uint64_t>(values[*scope.leaves[i]]->dtype());
  };
  for (Group* group : split(scope, dtype_at)) {
    group->params = {values.id, storage_of(*values.cells[group->sample].view)};
    group->stored.reset();
  }
}

void OtherParams::restore(const Scope& scope) const {
  for (Group* group : groups_of(scope)) {
    group->params = before_[group->sample]->params;
    group->stored = before_[group->sample]->stored;
  }
}

void update_masters(const Scope& scope, const Masters& masters) {
  for (Group* group : groups_of(scope)) {
    if (!group->stored || group->params.column != masters.copies.id)
      continue;  // A later master_weights has taken over.
    // Nothing changes where the update is zero, so a sparse one stays on its rows.
    if (group->has_values()) group->append(final_stage(scope, *group), scope.plan.arena);
    group->params = *std::exchange(group->stored, std::nullopt);
  }
}

void refresh_master(const Scope& scope, Group& group) {
  // A correction is less than a rounding error, so a stale one does no harm.
  if (!group.stored || is_corrected(group) || std::exchange(group.refreshes_master, true)) return;
  Stage stage = stage_on_both(scope, group, refresh_rule(group.stored->storage.dtype));
  // It writes, but a second run changes nothing, so it is no reason to store the update.
  stage.replayable = true;
  group.append(stage, scope.plan.arena);
}

void refresh_masters_now(const Scope& scope) {
  if (std::ranges::none_of(groups_of(scope), [](const Group* group) { return group->stored.has_value(); }))
    return;
  with_temporary_groups(scope, Form::zero, [&] {
    for (Group* group : groups_of(scope)) refresh_master(scope, *group);
    store(scope);
  });
  write_out_corrected(scope);
}

}  // namespace optx::detail
