// The state of one group among many has `absent` for the leaves of all the others. Written out, that would
// take groups x leaves of memory, so such a tree keeps its own leaves and shares the rest, until someone
// looks.
#pragma once

#include <mutex>

#include "tree/node.hpp"

namespace optx::detail {

struct SparseTree {
  struct Entry {
    /// The way to it. The names are those of `blank`.
    std::vector<Key> keys;
    Tree leaf;
  };

  /// Null for an ordinary tree.
  static const SparseTree* of(const Node& node);
  /// Makes `tree` keep only its leaves, if it has the containers of `blank` and is absent nearly everywhere.
  static void compact(Tree& tree, const std::shared_ptr<const Tree>& blank);

  /// As an ordinary tree, whose leaves share the memory of `entries`. It is built on the first call.
  Tree& materialised();
  /// Calls `visit(path, leaf)` for each entry.
  void for_each(FunctionRef<void(const Path&, const Node&)> visit) const;

  /// The containers, with absent for every leaf.
  std::shared_ptr<const Tree> blank;
  std::shared_ptr<std::vector<Entry>> entries;
  std::once_flag built{};
  Tree whole{};
};

}  // namespace optx::detail
