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
/// A leaf takes its state whole, with its own count of steps, from a struct of the same type and meaning,
/// wherever that stands in its composition; otherwise it starts like a new leaf. Adamax's moments are not
/// Adam's, and a momentum kept after the rate is not one kept before it. A struct's numbers, such as a
/// schedule's count, come from the struct that had most of its leaves, and stay fresh if none had any.
/// Injected hyperparameters are not carried.
CarryReport carry_state(const StateView& from, const StateRef& into);

}  // namespace optx
