#include "optimizers/lbfgs/line.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compose/common.hpp"
#include "engine/record/masters.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

/// These bits of a state's `point` are from the hash of the searched leaves, and the rest from that of all.
constexpr std::uint64_t kOwnBits = 0xFFFFFF;

/// Of all the values of a tree, whatever their strides.
std::uint64_t hash_of_values(const TreeView& tree) {
  std::uint64_t hash = 0;
  for_each_tensor(tree, [&](const Path&, const TensorView& leaf) {
    constexpr std::size_t kChunk = 512;
    char bytes[kChunk * sizeof(double)];
    for (std::size_t first = 0; first < leaf.size(); first += kChunk) {
      const std::size_t count = std::min(kChunk, leaf.size() - first);
      gather(leaf, first, count, bytes);
      hash = hash_text(hash, {bytes, count * size_of(leaf.dtype())});
    }
  });
  return hash;
}

/// A tree like the parameters, with absent for the leaves outside the scope.
TreeView within(const Scope& scope, const TreeView& tree) {
  auto next = scope.leaves.begin();
  return view_leaves(Node(tree), [&](const Path& path, const Node& leaf) {
    if (next == scope.leaves.end() || (*next)->path != path.hash) return TreeView(absent);
    ++next;
    return leaf.view_within(tree);
  });
}

}  // namespace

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
  const Scope& scope = scope_of(updates);
  finite_argument(updates, "value");
  callback_argument(updates, "value_fn");
  tree_argument(updates, "grad");
  if (!std::isfinite(last_rate) || last_rate < 0)
    fail(scope.where(), "expected the state's learning_rate to be finite and at least 0, got {}", last_rate);
  if (!stores_no_grad(stored_grad)) bind_mirror(scope, stored_grad, "grad");
}

Line::Line(Updates& updates, std::int64_t last_point)
    : updates_(updates),
      direction_(updates.to_tree()),
      start_{0, finite_argument(updates, "value"), 0, updates.extra_args().tree("grad")} {
  refresh_masters_now(scope_of(updates));
  start_.slope = dot(direction_, start_.grad);
  was_moved_ = last_point != 0 && (static_cast<std::uint64_t>(last_point ^ hash_at(0)) & kOwnBits) != 0;
  if (!was_moved_) return;
  const Tree gradient = add(zeros_like(direction_), start_.grad);
  const double length = norm(gradient);
  if (length > 0) direction_ = scale(gradient, start_.slope / length / length);
}

LinePoint Line::at(double rate) const {
  if (!std::isfinite(rate)) return {rate, std::nan(""), std::nan(""), start_.grad};
  const TreeView params = all_params(scope_of(updates_).plan);
  Tree grad = zeros_like(params);
  const double value = updates_.extra_args().callback("value_fn")(add(params, direction_, rate), grad);
  const double slope = dot(direction_, grad);
  return {rate, value, slope, std::move(grad)};
}

std::int64_t Line::hash_at(double rate) const {
  const Plan& plan = scope_of(updates_).plan;
  const TreeView params = all_params(plan);
  Tree moved = rate == 0 ? params.to_tree() : add(params, direction_, rate);
  if (std::any_of(plan.leaves.begin(), plan.leaves.end(),
                  [](const Leaf& leaf) { return leaf.group->stored.has_value(); })) {
    // The caller will show the parameters, and not their master weights.
    Tree rounded = zeros_like(*plan.structure);
    TreeRef(rounded).copy_from(moved);
    moved = std::move(rounded);
  }
  const std::uint64_t all = hash_of_values(moved);
  const bool covers_all = scope_of(updates_).leaves.size() == plan.leaves.size();
  const std::uint64_t own = covers_all ? all : hash_of_values(within(scope_of(updates_), moved));
  return static_cast<std::int64_t>((all & ~kOwnBits) | (own & kOwnBits) | 1U);  // 0 stands for no point.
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

bool is_point_of(std::int64_t point, const TreeView& params) {
  return point != 0 && ((static_cast<std::uint64_t>(point) ^ hash_of_values(params)) & ~kOwnBits) == 0;
}

double violation(double excess) {
  return std::isnan(excess) ? std::numeric_limits<double>::infinity() : std::max(excess, 0.0);
}

}  // namespace optx::detail
