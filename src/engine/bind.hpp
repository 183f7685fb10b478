// Matching what a state keeps for each leaf to the leaves of a scope. Every mismatch is an Error.
#pragma once

#include <span>

#include "engine/plan.hpp"
#include "tree/leaf_rule.hpp"

namespace optx::detail {

/// One tensor for each leaf of the scope; null only for a leaf whose shape is unknown.
using Column = std::span<const TensorView*>;

/// The leaves of a state's tree, whatever their shapes. `name` is the field's, for errors.
Column bind_any_shape(const Scope& scope, const Tree& tree, std::string_view name = "tree");
/// The same for a tree that mirrors the parameters.
Column bind_mirror(const Scope& scope, const Tree& tree, std::string_view name = "tree");

/// Checks a tree whose leaves have the shapes `shape_of(parameter's shape)`.
void expect_shapes(const Updates& updates, const Tree& tree, std::string_view name,
                   FunctionRef<Shape(const Shape&)> shape_of);

void require_params(const Scope& scope);

/// One value for each leaf of the scope; null for a leaf that has none.
std::span<const void*> bind_values(const Scope& scope, const ResolvedLeaves* values);

/// The leaves whose value passes `keep(const T&)`.
template <class T, class Keep>
InnerUpdates updates_where(const Updates& updates, const LeafValues<T>& values, Keep keep) {
  const void** next = bind_values(updates.scope(), values.resolved.get()).data();
  return {updates, [&](const Leaf&) {
            const auto* value = static_cast<const T*>(*next++);
            return value != nullptr && keep(*value);
          }};
}

inline InnerUpdates updates_where(const Updates& updates, const LeafValues<bool>& mask, bool wanted = true) {
  return updates_where(updates, mask, [&](bool value) { return value == wanted; });
}

}  // namespace optx::detail
