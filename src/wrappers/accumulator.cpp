#include "wrappers/accumulator.hpp"

#include <algorithm>

#include "engine/sweep.hpp"
#include "transforms/rules/wrappers.hpp"

namespace optx::detail {
namespace {

constexpr std::size_t kDense = 0;
constexpr std::size_t kSparse = 1;
constexpr std::size_t kFirstRow = 2;

Shape flags_shape(const Shape& param) { return {kFirstRow + (param.rank() == 0 ? 0 : param[0])}; }

std::span<std::uint8_t> flags_of(const TensorView& tensor) {
  return {static_cast<std::uint8_t*>(const_cast<void*>(tensor.data())), tensor.size()};
}

void record(const Leaf& leaf, std::span<std::uint8_t> flags) {
  if (leaf.absent) return;
  flags[leaf.on_rows ? kSparse : kDense] = 1;
  if (!leaf.on_rows) return;
  for (const std::size_t row : leaf.rows->index) flags[kFirstRow + row] = 1;
}

const Rows* take_named_rows(Plan& plan, const Shape& shape, std::span<std::uint8_t> named) {
  const auto unnamed = static_cast<std::size_t>(std::count(named.begin(), named.end(), 0));
  const std::span<std::size_t> index = plan.arena.array<std::size_t>(named.size() - unnamed);
  for (std::size_t row = 0, count = 0; count < index.size(); ++row) {
    if (std::exchange(named[row], 0) != 0) index[count++] = row;
  }
  return plan.arena.make(Rows{index, shape.with(0, 1).count(), shape.with(0, index.size())});
}

template <class Rule>
void append_each(const Scope& scope, Rule rule, Column sums, FunctionRef<bool(const Leaf&)> wanted) {
  const Rule* kept = scope.plan.arena.make(rule);
  for (std::size_t i = 0; i < scope.leaves.size(); ++i) {
    Leaf& leaf = *scope.leaves[i];
    if (leaf.absent || !wanted(leaf)) continue;
    append_to_leaf(scope, leaf, builtin_kernels<Rule>(), kept, &sums[i]);
    leaf.zero = false;
  }
}

}  // namespace

Tree Accumulator::nothing_received(const TreeView& params) {
  return map(params, [](const std::string&, const TensorView& param) {
    return Tensor::zeros(DType::boolean, flags_shape(param.shape()));
  });
}

void Accumulator::check(const Updates& updates) const {
  expect_shapes(updates, received, "received", [](const Shape& param) { return flags_shape(param); });
}

void Accumulator::absorb(Updates& updates) const {
  const Scope& scope = updates.scope();
  const Column flags = bind_any_shape(scope, received);
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] != nullptr) record(*scope.leaves[i], flags_of(*flags[i]));
  }
  append_each(scope, AccumulateRule{}, bind_mirror(scope, sums), [](const Leaf& leaf) { return !leaf.zero; });
  updates.set_to_zero();
}

void Accumulator::drain(Updates& updates, double weight) const {
  Scope& scope = updates.scope();
  const Column all_sums = bind_mirror(scope, sums);
  const Column all_flags = bind_any_shape(scope, received);

  // This call's rows are added first, because the sweep that drains runs over all the round's.
  append_each(scope, AccumulateRule{}, all_sums, [](const Leaf& leaf) { return leaf.on_rows; });
  InnerUpdates sparse(updates, [](const Leaf& leaf) { return leaf.on_rows; });
  sparse.set_to_zero();
  sparse.flush();

  for (std::size_t i = 0; i < all_flags.size(); ++i) {
    if (all_flags[i] == nullptr) continue;
    Leaf& leaf = *scope.leaves[i];
    const std::span<std::uint8_t> flags = flags_of(*all_flags[i]);
    record(leaf, flags);
    const bool had_dense = std::exchange(flags[kDense], 0) != 0;
    const bool had_rows = std::exchange(flags[kSparse], 0) != 0 && leaf.shape->rank() > 0;
    const Rows* rows =
        had_rows ? take_named_rows(scope.plan, *leaf.shape, flags.subspan(kFirstRow)) : nullptr;
    if (leaf.absent || (leaf.source_is_rows && !leaf.on_rows))
      settle(scope.plan, scope.leaves.subspan(i, 1), true);
    leaf.absent = !had_dense && !had_rows;
    leaf.on_rows = had_rows && !had_dense;
    if (had_dense && leaf.source_is_rows && leaf.source != nullptr)
      continue;  // Its rows still place its source.
    leaf.source_is_rows = leaf.on_rows;
    leaf.rows = leaf.on_rows ? rows : nullptr;
  }
  append_each(scope, DrainRule{{}, weight}, all_sums, [](const Leaf&) { return true; });
}

}  // namespace optx::detail
