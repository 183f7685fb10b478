#pragma once

#include <optional>
#include <string>
#include <vector>

#include "optx/per_leaf.hpp"
#include "tree/node.hpp"

namespace optx::detail {

/// The value of a PerLeaf for each float leaf, in the tree's order.
struct ResolvedLeaves {
  struct Entry {
    PathHash path;
    LeafValue value;
    /// The position of its value in `distinct`.
    std::size_t choice = 0;
  };

  /// Fills in what follows from the entries. It comes last.
  std::shared_ptr<const ResolvedLeaves> seal() &&;

  std::vector<Entry> entries;
  std::vector<std::string> unmatched_exclusions;
  /// The first of a list of exclusions of which none matches a leaf.
  std::optional<std::string> idle_exclusion;
  /// What to add to the refusal of a file whose state is divided otherwise.
  std::string restore_advice;
  /// The values, each address once.
  std::vector<const void*> distinct;
  /// The sum of the paths.
  PathHash fingerprint = 0;
};

/// `rule`, whose values come with this ResolvedLeaves::restore_advice.
LeafRulePtr with_restore_advice(const LeafRule& rule, std::string advice);

/// `params` with absent in place of each leaf that `keep` refuses. It is for use at once, as in `init`.
TreeView hide_leaves(const TreeView& params, FunctionRef<bool(const Path&, const Node&)> keep);

/// hide_leaves, keeping the leaves that have a value for which `keep` holds.
TreeView hide_by_value(const TreeView& params, const ResolvedLeaves& values,
                       FunctionRef<bool(const void*)> keep);

template <class T, class Keep>
TreeView leaves_where(const TreeView& params, const LeafValues<T>& values, Keep keep) {
  return hide_by_value(params, *values.resolved,
                       [&](const void* value) { return keep(*static_cast<const T*>(value)); });
}

/// Calls `visit(path, tensor, value)` for each leaf of `params`, the tree that `values` was resolved for,
/// that has a value.
template <class T, class Visit>
void for_each_value(const TreeView& params, const LeafValues<T>& values, Visit visit) {
  auto entry = values.resolved->entries.begin();
  for_each_leaf(Node(params), [&](const Path& path, const Node& leaf) {
    if (entry == values.resolved->entries.end() || entry->path != path.hash) return;
    if (const void* value = (entry++)->value.get())
      visit(path, std::get<TensorView>(leaf.content()), *static_cast<const T*>(value));
  });
}

}  // namespace optx::detail
