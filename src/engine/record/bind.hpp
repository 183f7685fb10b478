// Matching what a state keeps for each leaf to the leaves of a scope. Every mismatch is an Error.
#pragma once

#include "engine/record/plan.hpp"
#include "tree/leaf_rule.hpp"

namespace optx::detail {

// A tree is bound once a call; asking again costs nothing. `name` is the field's, for errors.

/// The leaves of a state's tree, whatever their shapes.
Column bind_any_shape(const Scope& scope, const Tree& tree, std::string_view name = "tree");
/// The leaves of a tree that mirrors the parameters.
Column bind_mirror(const Scope& scope, const Tree& tree, std::string_view name = {});
/// The leaves of a tree whose leaves have the shapes `shape_of(parameter's shape)`.
Column bind_shaped(const Scope& scope, const Tree& tree, std::string_view name,
                   FunctionRef<Shape(const Shape&)> shape_of);
/// The leaves of a tree whose leaves have the shapes `shape_of(leaf)`.
Column bind_shaped_by_leaf(const Scope& scope, const Tree& tree, std::string_view name,
                           FunctionRef<Shape(const Leaf&)> shape_of);
/// The leaves of a tree of one number a leaf.
Column bind_scalars(const Scope& scope, const Tree& tree, std::string_view name = "tree");
/// For when a user's code has had the chance to replace trees.
void forget_bindings(Plan& plan);

/// A column of `view_of(leaf)`, for state that does not mirror the parameters. The shapes must be known.
Column column_of_views(const Scope& scope, FunctionRef<TensorView(const Leaf&)> view_of);

/// A setting for each leaf, which lasts until the update ends.
template <class T>
class ByLeaf {
 public:
  /// `make(position in the scope)` returns one.
  template <class Make>
  ByLeaf(const Scope& scope, Make make) : column_(new_column(scope)) {
    for (std::size_t i = 0; i < scope.leaves.size(); ++i)
      column_.cells[scope.leaves[i]->index] = {scope.plan.arena.make<T>(make(i)), nullptr};
  }

  const T& operator[](std::size_t index) const { return *static_cast<const T*>(column_.cells[index].data); }
  ColumnId id() const { return column_.id; }

 private:
  Column column_;
};

void require_params(const Scope& scope);
/// Gives the leaves another dtype, where no parameters have told theirs.
void set_dtypes(const Scope& scope, FunctionRef<DType(std::size_t)> dtype_of);

/// Whether the values are for exactly the scope's leaves.
bool lines_up(const Scope& scope, const ResolvedLeaves* values);
/// One value for each leaf of the scope; null for a leaf that has none.
std::span<const void*> bind_values(const Scope& scope, const ResolvedLeaves* values);
inline void check_values(const Scope& scope, const ResolvedLeaves* values) {
  if (!lines_up(scope, values)) bind_values(scope, values);
}

/// The leaves whose value passes `keep(const T&)`.
template <class T, class Keep>
InnerUpdates updates_where(const Updates& updates, const LeafValues<T>& values, Keep keep) {
  const auto is_kept = [&](const void* value) {
    return value != nullptr && keep(*static_cast<const T*>(value));
  };
  const ResolvedLeaves* resolved = values.resolved.get();
  if (lines_up(scope_of(updates), resolved) && resolved->distinct.size() == 1 &&
      is_kept(resolved->distinct[0]))
    return InnerUpdates(updates);
  const void** next = bind_values(scope_of(updates), resolved).data();
  return {updates, [&](const Leaf&) { return is_kept(*next++); }};
}

inline InnerUpdates updates_where(const Updates& updates, const LeafValues<bool>& mask) {
  return updates_where(updates, mask, std::identity());
}

}  // namespace optx::detail
