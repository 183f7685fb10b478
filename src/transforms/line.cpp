#include "transforms/line.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/record/masters.hpp"
#include "support/fail.hpp"
#include "transforms/common.hpp"
#include "tree/elements.hpp"

namespace optx::detail {

TreeView all_params(const Plan& plan) {
  auto leaf = plan.leaves.begin();
  std::size_t ordinal = 0;
  return view_leaves(Node(*plan.structure), [&](const Path&, const Node& node) {
    const bool planned = leaf != plan.leaves.end() && leaf->ordinal == ordinal;
    ++ordinal;
    return planned ? TreeView(plan.param_of(*leaf++)) : node.view_within(*plan.structure);
  });
}

void Line::check(Updates& updates, double last_rate, const Tree& stored_grad) {
  const Scope& scope = updates.scope();
  finite_argument(updates, "value");
  callback_argument(updates, "value_fn");
  tree_argument(updates, "grad");
  if (!std::isfinite(last_rate) || last_rate < 0)
    fail(scope.where(), "expected the state's learning_rate to be finite and at least 0, got {}", last_rate);
  if (!stores_no_grad(stored_grad)) bind_mirror(scope, stored_grad, "grad");
}

Line::Line(Updates& updates)
    : updates_(updates),
      direction_(updates.to_tree()),
      start_{0, finite_argument(updates, "value"), 0, updates.extra_args().tree("grad")} {
  refresh_masters_now(updates.scope());
  start_.slope = dot(direction_, start_.grad);
}

LinePoint Line::at(double rate) const {
  if (!std::isfinite(rate)) return {rate, std::nan(""), std::nan(""), start_.grad};
  const TreeView params = all_params(updates_.scope().plan);
  Tree grad = zeros_like(params);
  const double value = updates_.extra_args().callback("value_fn")(add(params, direction_, rate), grad);
  const double slope = dot(direction_, grad);
  return {rate, value, slope, std::move(grad)};
}

std::int64_t Line::hash_at(double rate) const {
  const Plan& plan = updates_.scope().plan;
  const TreeView params = all_params(plan);
  const Tree moved = rate == 0 ? params.to_tree() : add(params, direction_, rate);
  if (std::none_of(plan.leaves.begin(), plan.leaves.end(),
                   [](const Leaf& leaf) { return leaf.group->stored.has_value(); }))
    return hash_of_point(moved);
  // The caller will show the parameters, and not their master weights.
  Tree rounded = zeros_like(*plan.structure);
  TreeRef(rounded).copy_from(moved);
  return hash_of_point(rounded);
}

void Line::step_to(const LinePoint& point, Tree& grad) {
  // The gradients may be the stored `grad` itself, so the updates must stop reading them before it changes.
  updates_.assign(std::move(direction_));
  if (point.rate == 0) {
    updates_.set_to_zero();
  } else {
    updates_.scale(point.rate);
  }
  if (stores_no_grad(grad)) return;
  // Adding to zeros gives the state's dtypes, and fills in a gradient that is row-sparse or absent.
  TreeRef(grad).copy_from(add(zeros_like(grad), point.grad));
}

std::int64_t hash_of_point(const TreeView& params) {
  std::uint64_t hash = 0;
  for_each_tensor(params, [&](const Path&, const TensorView& leaf) {
    constexpr std::size_t kChunk = 512;
    char bytes[kChunk * sizeof(double)];
    for (std::size_t first = 0; first < leaf.size(); first += kChunk) {
      const std::size_t count = std::min(kChunk, leaf.size() - first);
      gather(leaf, first, count, bytes);
      hash = hash_text(hash, {bytes, count * size_of(leaf.dtype())});
    }
  });
  return static_cast<std::int64_t>(hash | 1U);  // 0 stands for no point.
}

double violation(double excess) {
  return std::isnan(excess) ? std::numeric_limits<double>::infinity() : std::max(excess, 0.0);
}

}  // namespace optx::detail
