#pragma once

#include <string>
#include <vector>

#include "optx/state.hpp"

namespace optx {

/// Each entry is a field's place in a state, then the leaf's path if it is a tree: "0/mu/dense/bias".
struct CarryReport {
  std::vector<std::string> carried{};  ///< In the new state, and taken from the old one.
  std::vector<std::string> fresh{};    ///< In the new state, and left as they were.
  std::vector<std::string> dropped{};  ///< In the old state, and not taken.
};

/// Copies what matches from one composition's state into another's, fresh from `init`: to unfreeze a backbone
/// or change the optimizer in mid-run.
///
/// A leaf matches one of the same state struct, field, path and shape, wherever that stands in its
/// composition. A struct's counts come from the struct that gave it most leaves, and stay fresh if none did.
/// So give newly unfrozen leaves a group of their own, or Adam will correct their zero moments by the old
/// count. A struct without leaves, such as a schedule's, takes the one in the same place, or else the next of
/// its type. Injected hyperparameters are not carried.
CarryReport carry_state(const StateView& from, const StateRef& into);

}  // namespace optx
