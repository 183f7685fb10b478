#include "engine/stages.hpp"

#include <algorithm>

#include "engine/columns.hpp"
#include "engine/masters.hpp"
#include "engine/sweep.hpp"
#include "support/fail.hpp"

namespace optx::detail {
namespace {

/// The tensors of several inputs, leaf by leaf.
class Table {
 public:
  Table(const Scope& scope, std::size_t width)
      : scope_(scope),
        width_(width),
        cells_(scope.plan.arena.array<const TensorView*>(width * scope.leaves.size())) {}

  void add(const Input& input) {
    if (input.kind == Input::Kind::params) require_params(scope_);
    Column column;
    if (input.kind == Input::Kind::mirror) column = bind_mirror(scope_, *input.tree);
    if (input.kind == Input::Kind::any_shape) column = bind_any_shape(scope_, *input.tree);
    for (std::size_t i = 0; i < scope_.leaves.size(); ++i) {
      const TensorView* param = input.kind == Input::Kind::params ? scope_.leaves[i]->param : nullptr;
      row(i)[filled_] = column.empty() ? param : column[i];
    }
    ++filled_;
  }

  /// An empty column stands for the update.
  void add(Column column) {
    for (std::size_t i = 0; i < scope_.leaves.size(); ++i)
      row(i)[filled_] = column.empty() ? nullptr : column[i];
    ++filled_;
  }

  const TensorView** row(std::size_t leaf) const { return cells_.data() + leaf * width_; }

  /// The row of a leaf that is about to get an operation on it.
  const TensorView** use(std::size_t index) const {
    Leaf& leaf = *scope_.leaves[index];
    if (leaf.stored != nullptr && std::count(row(index), row(index + 1), leaf.param) > 0)
      refresh_master(scope_, leaf);
    return row(index);
  }

 private:
  const Scope& scope_;
  std::size_t width_;
  std::size_t filled_ = 0;
  std::span<const TensorView*> cells_;
};

Table table_of(const Scope& scope, std::initializer_list<Input> inputs) {
  Table table(scope, inputs.size());
  for (const Input& input : inputs) table.add(input);
  return table;
}

Table table_for(const Scope& scope, const RuleKernels& kernels, std::initializer_list<Operand> operands) {
  if (operands.size() != kernels.operands)
    fail(scope.where(), "its rule takes {} operands, got {}", kernels.operands, operands.size());
  Table table(scope, operands.size());
  for (const Operand& operand : operands)
    table.add(operand.tree != nullptr ? Input(*operand.tree) : Input(parameters));
  return table;
}

bool is_update(const Input& input) { return input.kind == Input::Kind::update; }

// Whether rows in which the update is zero add nothing.
bool vanishes_with_update(const Sum& sum) {
  return sum.kind == SumKind::squared_differences ? is_update(sum.a) && is_update(sum.b)
                                                  : is_update(sum.a) || is_update(sum.b);
}

Table prepare_sums(Scope& scope, std::initializer_list<Sum> sums) {
  Table table(scope, 2 * sums.size());
  for (const Sum& sum : sums) {
    table.add(sum.a);
    table.add(sum.b);
  }
  if (!scope.lazy_rows && !std::all_of(sums.begin(), sums.end(), vanishes_with_update)) densify(scope);
  return table;
}

/// Returns the first of the new operations.
template <class AnySum>
const Op* append_sums(Plan& plan, Leaf& leaf, std::initializer_list<AnySum> sums,
                      const TensorView** operands) {
  const Op* first = nullptr;
  for (const AnySum& sum : sums) {
    void* blocks = plan.arena.array<long double>((leaf.domain().count() + kBlock - 1) / kBlock).data();
    leaf.append(plan.arena.make(Op{.kind = Op::Kind::sum,
                                   .sum = sum.kind,
                                   .replayable = true,
                                   .operands = operands,
                                   .payload = blocks}));
    if (first == nullptr) first = leaf.last;
    operands += 2;
  }
  return first;
}

void append_barrier(Plan& plan, Leaf& leaf, const Barrier& barrier, const TensorView** operands) {
  leaf.append(plan.arena.make(
      Op{.kind = Op::Kind::barrier, .operands = operands, .payload = plan.arena.make(barrier)}));
  leaf.has_barrier = true;
  leaf.replayable = false;
}

template <class RuleOf>
void append_to_leaves(Scope& scope, const RuleKernels& kernels, RuleOf rule_of, const Table& table) {
  if (!kernels.keeps_zero && !scope.lazy_rows) densify(scope);
  for (std::size_t i = 0; i < scope.leaves.size(); ++i) {
    Leaf& leaf = *scope.leaves[i];
    if (leaf.absent || (leaf.zero && kernels.keeps_zero)) continue;
    append_to_leaf(scope, leaf, kernels, rule_of(i), table.use(i));
    leaf.zero = false;
  }
}

template <class AnySum>
Sums run_sums(Updates& updates, std::initializer_list<AnySum> sums, const Table& table, bool skips_zero) {
  Scope& scope = updates.scope();
  const std::span<const Op*> firsts = scope.plan.arena.array<const Op*>(scope.leaves.size());
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    Leaf& leaf = *scope.leaves[i];
    const bool skipped = leaf.shape == nullptr || (skips_zero && (leaf.absent || leaf.zero));
    firsts[i] = skipped ? nullptr : append_sums(scope.plan, leaf, sums, table.use(i));
  }
  Sums totals{};
  settle(scope.plan, scope.leaves, false, [&] {
    for (std::size_t i = 0; i < firsts.size(); ++i) {
      std::size_t index = 0;
      for (const Op* sum = firsts[i]; sum != nullptr; sum = sum->next)
        totals.at(index++) += total_of(*sum, *scope.leaves[i]);
    }
  });
  return combine_across_processes(updates, totals);
}

}  // namespace

Op& append_to_leaf(const Scope& scope, Leaf& leaf, const RuleKernels& kernels, const void* rule,
                   const TensorView** operands) {
  bool plain = true;
  bool replayable = kernels.pure;
  for (std::size_t i = 0; i < kernels.operands; ++i) {
    plain = plain && operands[i]->is_contiguous() && operands[i]->dtype() == leaf.arithmetic();
    replayable = replayable && operands[i] == leaf.param;
  }
  leaf.append(scope.plan.arena.make(Op{.replayable = replayable,
                                       .stochastic = scope.stochastic,
                                       .plain = plain,
                                       .operands = operands,
                                       .kernels = &kernels,
                                       .payload = const_cast<void*>(rule),
                                       .seed = scope.seed != 0 ? mix(scope.seed, leaf.path) | 1U : 0}));
  leaf.replayable = leaf.replayable && replayable;
  return *leaf.last;
}

void append_rule(Scope& scope, const RuleKernels& kernels, const void* rule,
                 std::initializer_list<Operand> operands) {
  append_to_leaves(
      scope, kernels, [=](std::size_t) { return rule; }, table_for(scope, kernels, operands));
}

void append_rule_by_leaf(Scope& scope, const RuleKernels& kernels,
                         FunctionRef<const void*(std::size_t)> rule_of,
                         std::initializer_list<Operand> operands) {
  append_to_leaves(scope, kernels, rule_of, table_for(scope, kernels, operands));
}

void append_rule_on_columns(Scope& scope, const RuleKernels& kernels, const void* rule,
                            std::initializer_list<Column> operands) {
  Table table(scope, operands.size());
  for (const Column column : operands) table.add(column);
  append_to_leaves(
      scope, kernels, [=](std::size_t) { return rule; }, table);
}

Column column_of_params(const Scope& scope) {
  return {table_of(scope, {parameters}).row(0), scope.leaves.size()};
}

void densify(Scope& scope) {
  const auto on_rows = [](const Leaf* leaf) { return leaf->on_rows; };
  if (std::none_of(scope.leaves.begin(), scope.leaves.end(), on_rows)) return;
  const InnerUpdates sparse(Updates(scope), [](const Leaf& leaf) { return leaf.on_rows; });
  settle(scope.plan, sparse.scope().leaves, true);
  for (Leaf* leaf : sparse.scope().leaves) leaf->on_rows = false;
}

void fill_absent(Updates& updates) {
  for (Leaf* leaf : updates.scope().leaves) {
    if (!leaf->absent || leaf->held || leaf->shape == nullptr) continue;
    leaf->absent = false;
    leaf->zero = true;
  }
}

void scale_wide(Updates& updates, long double factor) {
  if (factor == 1) return;
  if (wide_scale(factor, DType::f32).factors[1] == 1)
    return updates.map(ScaleRule{{}, static_cast<double>(factor)});
  for (const DType arithmetic : {DType::f32, DType::f64}) {
    InnerUpdates(updates, [&](const Leaf& leaf) {
      return leaf.arithmetic() == arithmetic;
    }).map(wide_scale(factor, arithmetic));
  }
}

Sums tree_sums(Updates& updates, std::initializer_list<Sum> sums) {
  Scope& scope = updates.scope();
  const Table table = prepare_sums(scope, sums);
  const bool skips_zero = std::all_of(sums.begin(), sums.end(), vanishes_with_update);
  return run_sums(updates, sums, table, skips_zero);
}

Sums tree_sums_of_columns(Updates& updates, std::initializer_list<ColumnSum> sums) {
  Scope& scope = updates.scope();
  Table table(scope, 2 * sums.size());
  for (const ColumnSum& sum : sums) {
    table.add(sum.a);
    table.add(sum.b);
  }
  densify(scope);
  return run_sums(updates, sums, table, false);
}

Sums combine_across_processes(const Updates& updates, Sums sums) {
  if (const Combiner* combiner = updates.scope().combiner) combiner->add_across(combiner->context, sums);
  return sums;
}

void append_sums_barrier(Scope& scope, const Barrier& barrier, bool scales, std::initializer_list<Sum> sums,
                         std::initializer_list<Input> operands) {
  const Table summed = prepare_sums(scope, sums);
  const Table passed = table_of(scope, operands);
  Barrier own = barrier;
  own.lazy_rows = scope.lazy_rows;
  for (std::size_t i = 0; i < scope.leaves.size(); ++i) {
    Leaf& leaf = *scope.leaves[i];
    if (leaf.absent) continue;
    append_sums(scope.plan, leaf, sums, summed.use(i));
    own.scale = scales && !leaf.zero ? scope.plan.arena.make(ScalesRule{}) : nullptr;
    append_barrier(scope.plan, leaf, own, passed.row(i));
    if (own.scale != nullptr) append_to_leaf(scope, leaf, builtin_kernels<ScalesRule>(), own.scale, nullptr);
  }
}

void append_whole_barrier(Scope& scope, const Barrier& barrier, std::initializer_list<Input> operands) {
  const Table passed = table_of(scope, operands);
  for (std::size_t i = 0; i < scope.leaves.size(); ++i) {
    Leaf& leaf = *scope.leaves[i];
    if (leaf.absent) continue;
    append_barrier(scope.plan, leaf, barrier, passed.use(i));
    leaf.zero = false;
  }
}

}  // namespace optx::detail
