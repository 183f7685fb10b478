// What restores, warm starts and carry_state share: how rows have moved, and what became of each array.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "optx/remap.hpp"

namespace optx {

/// Says where the rows of the leaves whose path matches `pattern` were. A leaf may have one for each axis.
struct LeafRemap {
  std::string pattern;
  /// Row i was the old row `indices[i]`, or with -1 is new. An old row may be named twice.
  /// `match_vocabularies` gives such indices. Without any, the old rows stay and the others are new.
  std::vector<std::int64_t> indices{};
  /// Negative values count from the last axis.
  std::int64_t axis = 0;
  /// What `warm_start` puts in a parameter's new cells, which otherwise keep their values. A leaf takes the
  /// first fill that it is given. The new cells of a state keep what `init` gave them.
  std::optional<Fill> fill{};
  /// Says that there are no `indices` because the axis only grows. It is an error to give both.
  bool grows = false;
};

/// A constant of inject_hyperparams whose value in the old state differs from that in the new one.
struct ChangedHyperparam {
  std::string name;  ///< Such as "state/hyperparams/learning_rate".
  double saved = 0;  ///< The old state's.
  double given = 0;  ///< The new state's, before the transfer.
  double used = 0;   ///< The one of the two that the run goes on with.
};

/// What became of each array. An entry is a parameter's path, or a field's place in a state followed by the
/// leaf's path: "0/mu/dense/bias".
struct TransferReport {
  std::vector<std::string> carried{};   ///< Taken from the source: all that is `loaded` or `remapped`.
  std::vector<std::string> loaded{};    ///< Taken as it was.
  std::vector<std::string> remapped{};  ///< Taken with its rows moved.
  std::vector<std::string> fresh{};     ///< Not chosen, or not supplied by the source.
  std::vector<std::string> dropped{};   ///< In the source and not taken, by its name there.
  std::vector<std::string> unused{};    ///< A warm start's word for `dropped`, with the same entries.
  std::vector<ChangedHyperparam> changed_hyperparams{};
  /// A sentence for each of `changed_hyperparams`.
  std::vector<std::string> warnings{};
};

}  // namespace optx
