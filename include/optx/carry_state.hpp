// Keeping an optimizer's history when the model or the optimizer changes. See docs/changing-models.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "optx/state.hpp"
#include "optx/tree_view.hpp"

namespace optx {

/// What carry_state did. Each entry is a field's place in a state, then the leaf's path if it is a tree:
/// "0/mu/dense/bias".
struct CarryReport {
  std::vector<std::string> carried{};  ///< In the new state, and taken from the old one.
  std::vector<std::string> fresh{};    ///< In the new state, and left as they were.
  std::vector<std::string> dropped{};  ///< In the old state, and not taken.
};

/// Says where the rows of the leaves whose path matches `pattern` were. A leaf may have one for each axis.
struct CarriedRows {
  std::string pattern;
  /// Row i takes the state of the old row `indices[i]`, or with -1 keeps what `init` gave it. An old row may
  /// be named twice. `match_vocabularies` gives such indices.
  std::vector<std::int64_t> indices{};
  /// Negative values count from the last axis.
  std::int64_t axis = 0;
  /// In place of `indices`: the old rows stay where they are, and the others are new.
  bool grows = false;
};

/// How the parameters have changed. Patterns are those of `select`. One that matches no leaf is an error.
struct CarryOptions {
  std::vector<CarriedRows> rows{};
  /// These leaves start like new ones.
  std::vector<std::string> exclude{};
  /// The parameters that went with the old state. With them, a copy of the parameters, such as lookahead's
  /// slow weights, keeps what `init` gave it wherever you have changed a value. Without them it does so for
  /// new rows, excluded leaves, and rows that come from one old row and differ.
  std::optional<TreeView> old_params{};
};

/// Copies what matches from one composition's state into another's, fresh from `init`: to unfreeze a
/// backbone, change the optimizer in mid-run, or add and remove rows. A refusal changes nothing.
///
/// A leaf takes its state whole, with its own count of steps, from a struct of the same type and meaning,
/// wherever that stands in its composition; otherwise it starts like a new leaf. Adamax's moments are not
/// Adam's, and a momentum kept after the rate is not one kept before it. A struct's numbers, such as a
/// schedule's count, come from the struct that had most of its leaves, and stay fresh if none had any.
/// Injected hyperparameters are not carried, and nor is a field that mixes rows that have moved.
CarryReport carry_state(const StateView& from, const StateRef& into, const CarryOptions& options = {});

}  // namespace optx
