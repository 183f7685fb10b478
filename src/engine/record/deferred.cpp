#include "engine/record/deferred.hpp"

#include <algorithm>

#include "engine/record/bind.hpp"

namespace optx::detail {
namespace {

void defer(const Scope& scope, Action action, bool is_move) {
  Scope& kept = *scope.plan.arena.make(scope);
  kept.link = nullptr;
  kept.first_own_deferred = SIZE_MAX;
  scope.plan.deferred.push_back({&kept, action, is_move});
}

void run_one(Plan& plan, std::size_t index) {
  const Deferred work = plan.deferred[index];
  plan.deferred[index].done = true;
  Scope scope = *work.scope;
  Updates updates(scope);
  const auto run = [&] { work.action.call(work.action.function, updates); };
  if (!work.is_move) {
    forget_bindings(plan);  // It may be a user's.
    run();
    return forget_bindings(plan);
  }
  // Stages pass over absent leaves, so that is how a move is kept off the frozen ones.
  const InnerUpdates frozen(updates,
                            [&](const Leaf& leaf) { return !leaf.is_absent() && leaf.frozen_after > index; });
  with_stand_ins(frozen.scope(), Form::held, run);
}

void run_waiting(Plan& plan, std::size_t first, bool moves) {
  for (std::size_t i = first; i < plan.deferred.size(); ++i) {
    if (!plan.deferred[i].done && plan.deferred[i].is_move == moves) run_one(plan, i);
  }
}

}  // namespace

bool has_waiting_move(const Plan& plan, std::size_t count) {
  const auto waits = [](const Deferred& each) { return each.is_move && !each.done; };
  return std::any_of(plan.deferred.begin(), plan.deferred.begin() + static_cast<std::ptrdiff_t>(count),
                     waits);
}

void finish_moves(const Scope& scope, std::size_t first) {
  if (!scope.altered_later && first < scope.plan.deferred.size() && !has_waiting_move(scope.plan, first))
    run_waiting(scope.plan, first, true);
}

void finish_deferred(Plan& plan, std::size_t first) {
  run_waiting(plan, first, true);
  run_waiting(plan, first, false);
}

void defer_to_end(const Scope& scope, Action action) { defer(scope, action, false); }

void defer_move(const Scope& scope, Action action) {
  defer(scope, action, true);
  finish_moves(scope, scope.plan.deferred.size() - 1);
}

void cancel_moves(const Scope& scope) {
  for (Leaf* leaf : scope.leaves) leaf->frozen_after = static_cast<std::uint32_t>(scope.plan.deferred.size());
}

}  // namespace optx::detail
