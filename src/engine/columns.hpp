// Rules and sums over tensors that the caller has lined up with the leaves, for state that does not mirror
// the parameters: a slot of a ring, or the leaves of a tree that happen to have their parameter's shape.
#pragma once

#include "engine/stages.hpp"

namespace optx::detail {

Column column_of_params(const Scope& scope);

/// A column of `view_of(index, leaf)`, which lasts until the update ends. The leaves' shapes must be known.
template <class ViewOf>
Column make_column(const Scope& scope, ViewOf view_of) {
  const Column column = scope.plan.arena.array<const TensorView*>(scope.leaves.size());
  for (std::size_t i = 0; i < column.size(); ++i)
    column[i] = scope.plan.arena.make<TensorView>(view_of(i, *scope.leaves[i]));
  return column;
}

void append_rule_on_columns(Scope& scope, const RuleKernels& kernels, const void* rule,
                            std::initializer_list<Column> operands);

/// As Updates::map. Each tensor must have as many values as its leaf.
template <class Rule>
void map_columns(Updates& updates, const Rule& rule, std::initializer_list<Column> operands) {
  Scope& scope = updates.scope();
  append_rule_on_columns(scope, builtin_kernels<Rule>(), scope.plan.arena.make(rule), operands);
}

/// An empty column stands for the update.
struct ColumnSum {
  SumKind kind;
  Column a;
  Column b;
};

/// As tree_sums, always over whole leaves.
Sums tree_sums_of_columns(Updates& updates, std::initializer_list<ColumnSum> sums);

}  // namespace optx::detail
