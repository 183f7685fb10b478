// Work that depends on the final update, and so waits for the stages that follow in the composition.
//
// A move takes the parameters somewhere else, as lookahead does. It runs once no later stage alters the
// update. The rest (averages, master weights, rounding) runs at the very end. Both kinds keep their order.
#pragma once

#include "engine/record/plan.hpp"

namespace optx::detail {

/// Whether one of the first `count` actions is a move that has not run.
bool has_waiting_move(const Plan& plan, std::size_t count);

/// Runs the moves from `first` on, unless a later stage alters the update or an earlier move still waits.
void finish_moves(const Scope& scope, std::size_t first);

/// Runs whatever still waits, from `first` on.
void finish_deferred(Plan& plan, std::size_t first = 0);

void defer_move(const Scope& scope, Action action);

/// Calls `move(Updates&)` for these leaves, now or later.
template <class Move>
void move_when_final(Updates& updates, Move move) {
  defer_move(updates.scope(), {updates.scope(), std::move(move)});
}

/// Keeps the moves that are waiting off these leaves.
void cancel_moves(const Scope& scope);

}  // namespace optx::detail
