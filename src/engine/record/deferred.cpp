#include "engine/record/deferred.hpp"

#include <algorithm>

#include "engine/record/bind.hpp"

namespace optx::detail {
namespace {

using DeferredKind = Deferred::Kind;

bool has_step(const Scope& scope) {
  return std::ranges::any_of(scope.leaves,
                             [](const Leaf* leaf) { return !leaf->mid_round && leaf->has_values(); });
}

void run_one(Plan& plan, std::size_t index) {
  const Deferred work = plan.deferred[index];
  plan.deferred[index].done = true;
  Scope scope = *work.scope;
  Updates updates(scope);
  const auto call = [&] { work.action.call(work.action.function, updates); };
  const auto run = [&] {
    if (work.kind != DeferredKind::move) {
      forget_bindings(plan);  // It may be a user's.
      call();
      return forget_bindings(plan);
    }
    // Stages pass over absent leaves, so that is how a move is kept off the frozen ones.
    const InnerUpdates frozen(
        updates, [&](const Leaf& leaf) { return !leaf.is_absent() && leaf.frozen_after > index; });
    with_temporary_groups(scope_of(frozen), Form::frozen, call);
  };
  const bool needs_step = work.kind == DeferredKind::move || work.kind == DeferredKind::observer;
  if (!needs_step || plan.open_rounds == 0 || std::ranges::none_of(scope.leaves, &Leaf::mid_round))
    return run();
  if (has_step(scope)) without_open_rounds(scope, run);
}

void run_waiting(Plan& plan, std::size_t first, DeferredKind up_to) {
  for (std::size_t i = first; i < plan.deferred.size(); ++i) {
    if (!plan.deferred[i].done && plan.deferred[i].kind <= up_to) run_one(plan, i);
  }
}

}  // namespace

bool has_waiting_move(const Plan& plan, std::size_t count) {
  const auto waits = [](const Deferred& each) { return each.kind == DeferredKind::move && !each.done; };
  return std::any_of(plan.deferred.begin(), plan.deferred.begin() + static_cast<std::ptrdiff_t>(count),
                     waits);
}

void finish_moves(const Scope& scope, std::size_t first) {
  if (!scope.later.alters && first < scope.plan.deferred.size() && !has_waiting_move(scope.plan, first))
    run_waiting(scope.plan, first, DeferredKind::move);
}

void finish_deferred(Plan& plan, std::size_t first) {
  for (const DeferredKind up_to : {DeferredKind::move, DeferredKind::way_back, DeferredKind::rounding})
    run_waiting(plan, first, up_to);
}

void defer(const Scope& scope, DeferredKind kind, Action action) {
  Scope& kept = *scope.plan.arena.make(scope);
  kept.link = nullptr;
  kept.quantizing = nullptr;
  kept.first_own_deferred = SIZE_MAX;
  scope.plan.deferred.push_back({&kept, action, kind});
  if (kind == DeferredKind::move) finish_moves(scope, scope.plan.deferred.size() - 1);
}

void defer_to_end(const Scope& scope, Action action) { defer(scope, DeferredKind::observer, action); }

void leave_round_open(const Scope& scope) {
  ++scope.plan.open_rounds;
  for (Leaf* leaf : scope.leaves) leaf->mid_round = true;
}

bool RoundWatch::holds_all() const { return is_open() && !has_step(scope_); }

void without_open_rounds(const Scope& scope, FunctionRef<void()> action) {
  with_temporary_groups(scope_of(InnerUpdates(scope, std::mem_fn(&Leaf::mid_round))), Form::frozen, action);
}

void cancel_moves(const Scope& scope) {
  for (Leaf* leaf : scope.leaves) leaf->frozen_after = static_cast<std::uint32_t>(scope.plan.deferred.size());
}

}  // namespace optx::detail
