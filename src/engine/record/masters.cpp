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

/// For a rule that takes the parameter and then its master weight.
template <class Rule>
Stage stage_on_both(const Scope& scope, const Group& group, const Rule& rule) {
  Arena& arena = scope.plan.arena;
  Stage stage = rule_stage(scope, builtin_kernels<Rule>(), arena.make(rule),
                           *arena.make(std::array{*group.stored, group.params}));
  stage.name = "master_weights";
  return stage;
}

ByLeaf<const Group*> copies_of_groups(const Scope& scope) {
  const std::span<Group* const> groups = groups_of(scope);
  const std::span<Group> copies = scope.plan.arena.array<Group>(groups.size());
  for (std::size_t i = 0; i < groups.size(); ++i) copies[groups[i]->key = i] = *groups[i];
  return {scope, [&](std::size_t i) { return &copies[scope.leaves[i]->group->key]; }};
}

}  // namespace

MastersInPlace::MastersInPlace(const Scope& scope, const Column& masters)
    : scope_(scope), before_(copies_of_groups(scope)) {
  for (Group* group : groups_of(scope)) {
    if (!group->stored) group->stored = group->params;
    group->params = {masters.id, {DType::f32, Layout::contiguous}, Role::master};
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

void update_masters(const Scope& scope, const Column& masters) {
  for (Group* group : groups_of(scope)) {
    if (!group->stored || group->params.column != masters.id)
      continue;  // A later master_weights has taken over.
    // Nothing changes where the update is zero, so a sparse one stays on its rows.
    const MasterWeightRule rule{.refresh = refresh_rule(group->stored->storage.dtype),
                                .refreshes = !group->refreshes_master};
    if (group->has_values()) group->append(stage_on_both(scope, *group, rule), scope.plan.arena);
    group->params = *std::exchange(group->stored, std::nullopt);
  }
}

void refresh_master(const Scope& scope, Group& group) {
  if (!group.stored || std::exchange(group.refreshes_master, true)) return;
  Stage stage = stage_on_both(scope, group, refresh_rule(group.stored->storage.dtype));
  // It writes, but a second run changes nothing, so it is no reason to store the update.
  stage.replayable = true;
  group.append(stage, scope.plan.arena);
}

void refresh_masters_now(const Scope& scope) {
  if (std::ranges::none_of(groups_of(scope), [](const Group* group) { return group->stored.has_value(); }))
    return;
  with_stand_ins(scope, Form::zero, [&] {
    for (Group* group : groups_of(scope)) refresh_master(scope, *group);
    store(scope);
  });
}

}  // namespace optx::detail
