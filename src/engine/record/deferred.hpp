// Work that depends on the final update, and so waits for the stages that follow in the composition.
//
// A move takes the parameters somewhere else, as lookahead does. It runs once no later stage alters the
// update. After all moves comes sam's way back from uphill. Observers, such as averages, and rounding, with
// master weights, run at the very end. Each of the three keeps its order.
//
// A call that leaves a round of sam open is no step. Later links, moves and observers pass over its leaves.
#pragma once

#include "engine/record/plan.hpp"

namespace optx::detail {

/// Whether one of the first `count` actions is a move that has not run.
bool has_waiting_move(const Plan& plan, std::size_t count);

/// Runs the moves from `first` on, unless a later stage alters the update or an earlier move still waits.
void finish_moves(const Scope& scope, std::size_t first);

/// Runs whatever still waits, from `first` on.
void finish_deferred(Plan& plan, std::size_t first = 0);

void defer(const Scope& scope, Deferred::Kind kind, Action action);

/// Calls `work(Updates&)` for these leaves when its kind is due, which for a move may be now.
template <class Work>
void defer(const Updates& updates, Deferred::Kind kind, Work work) {
  defer(scope_of(updates), kind, {scope_of(updates), std::move(work)});
}

template <class Move>
void move_when_final(Updates& updates, Move move) {
  defer(updates, Deferred::Kind::move, std::move(move));
}

/// Keeps the moves that are waiting off these leaves.
void cancel_moves(const Scope& scope);

/// Says that this call is no step for these leaves.
void leave_round_open(const Scope& scope);

/// Tells whether a round has been left open since it was made.
class RoundWatch {
 public:
  explicit RoundWatch(const Scope& scope) : scope_(scope), before_(scope.plan.open_rounds) {}

  bool is_open() const { return scope_.plan.open_rounds != before_; }
  /// The round is open, and no leaf outside it has an update either.
  bool holds_all() const;

 private:
  const Scope& scope_;
  std::size_t before_;
};

/// Runs `action`, for which the leaves that are in mid-round count as absent.
void without_open_rounds(const Scope& scope, FunctionRef<void()> action);

}  // namespace optx::detail
