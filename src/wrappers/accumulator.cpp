#include "wrappers/accumulator.hpp"

#include <algorithm>

#include "engine/record/intake.hpp"
#include "engine/record/sweep.hpp"
#include "wrappers/rules.hpp"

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
  if (leaf.is_absent()) return;
  flags[leaf.on_rows() ? kSparse : kDense] = 1;
  if (!leaf.on_rows()) return;
  for (const std::size_t row : leaf.rows->index) flags[kFirstRow + row] = 1;
}

const Rows* take_named_rows(Plan& plan, const Shape& shape, std::span<std::uint8_t> named) {
  const auto unnamed = static_cast<std::size_t>(std::count(named.begin(), named.end(), 0));
  const std::span<std::size_t> index = plan.arena.array<std::size_t>(named.size() - unnamed);
  for (std::size_t row = 0, count = 0; count < index.size(); ++row) {
    if (std::exchange(named[row], 0) != 0) index[count++] = row;
  }
  return make_rows(plan, shape, index);
}

}  // namespace

StateFacts Accumulator::facts() {
  return {.field_axes = [](std::string_view, const Shape&) { return FieldAxes{1, kFirstRow}; }};
}

Tree Accumulator::nothing_received(const TreeView& params) {
  return map(params, [](const std::string&, const TensorView& param) {
    return Tensor::zeros(DType::boolean, flags_shape(param.shape()));
  });
}

void Accumulator::check(const Updates& updates) const {
  bind_shaped(scope_of(updates), received, "received", [](const Shape& param) { return flags_shape(param); });
}

void Accumulator::absorb(Updates& updates, double next_divisor) const {
  const Scope& scope = scope_of(updates);
  const Column flags = bind_any_shape(scope, received);
  for (const Leaf* leaf : scope.leaves) {
    if (flags[*leaf] != nullptr) record(*leaf, flags_of(*flags[*leaf]));
  }
  const Column all_sums = bind_mirror(scope, sums);
  const AccumulateRule add{.keep = divisor / next_divisor, .weight = 1 / next_divisor};
  const auto is_dense = [](const Leaf& leaf) { return leaf.group->form == Form::dense; };
  map_rule(InnerUpdates(updates, is_dense), add, all_sums);
  if (add.keep != 1) {  // Values that this call has no update for take the new divisor too.
    const InnerUpdates others(updates,
                              [&](const Leaf& leaf) { return !is_dense(leaf) && all_sums[leaf] != nullptr; });
    with_temporary_groups(scope_of(others), Form::zero, [&] {
      map_rule(others, add, all_sums);
      InnerUpdates(others).set_to_zero();
      store(scope_of(others));
    });
  }
  map_rule(on_own_rows(updates, [](const Leaf& leaf) { return leaf.group->form == Form::rows; }),
           AccumulateRule{.weight = add.weight}, all_sums);
  updates.set_to_zero();
}

void Accumulator::drain(Updates& updates, double weight) const {
  const Scope& scope = scope_of(updates);
  const Column all_sums = bind_mirror(scope, sums);
  const Column all_flags = bind_any_shape(scope, received);

  // This call's rows are added first, because the stage that drains runs over those of the whole round.
  InnerUpdates sparse = on_own_rows(updates, std::mem_fn(&Leaf::on_rows));
  map_rule(sparse, AccumulateRule{.weight = 1 / divisor}, all_sums);
  sparse.set_to_zero();
  const auto starts_afresh = [&](const Leaf& leaf) {
    return all_flags[leaf] != nullptr && (leaf.is_absent() || leaf.on_rows());
  };
  // A dense update may still be read from its rows, which are about to be forgotten.
  store(scope_of(
      InnerUpdates(updates, [&](const Leaf& leaf) { return starts_afresh(leaf) || leaf.rows != nullptr; })));

  const InnerUpdates afresh(updates, starts_afresh);
  const std::span<Form> forms = scope.plan.arena.array<Form>(scope_of(afresh).leaves.size());
  auto form = forms.begin();
  for (Leaf* leaf : scope.leaves) {
    if (all_flags[*leaf] == nullptr) continue;
    const std::span<std::uint8_t> flags = flags_of(*all_flags[*leaf]);
    record(*leaf, flags);
    const bool had_dense = std::exchange(flags[kDense], 0) != 0;
    const bool had_rows = std::exchange(flags[kSparse], 0) != 0 && leaf->shape->rank() > 0;
    const Rows* rows =
        had_rows ? take_named_rows(scope.plan, *leaf->shape, flags.subspan(kFirstRow)) : nullptr;
    leaf->rows = had_dense ? nullptr : rows;
    if (starts_afresh(*leaf)) *form++ = had_dense ? Form::zero : had_rows ? Form::zero_rows : Form::absent;
  }
  restart(scope_of(afresh),
          [&](std::size_t i) { return start_from_scratch(*scope_of(afresh).leaves[i], forms[i]); });
  map_rule(on_own_rows(updates, [](const Leaf&) { return true; }),
           DrainRule{.keep = divisor, .weight = weight}, all_sums);
}

}  // namespace optx::detail
