#include "optx/updates.hpp"

#include <algorithm>
#include <cmath>

#include "engine/deferred.hpp"
#include "engine/intake.hpp"
#include "engine/masters.hpp"
#include "engine/rows.hpp"
#include "engine/stages.hpp"
#include "engine/sweep.hpp"
#include "support/fail.hpp"

namespace optx {

using detail::Leaf;
using detail::Node;
using detail::Path;

namespace {

/// Steps through a scope's leaves while the caller walks all the leaves of the tree.
class LeafCursor {
 public:
  explicit LeafCursor(const detail::Scope& scope) : rest_(scope.leaves) {}

  /// Null if the scope does not cover the tree's next leaf.
  Leaf* next() {
    if (rest_.empty() || rest_.front()->ordinal != ordinal_++) return nullptr;
    return std::exchange(rest_, rest_.subspan(1)).front();
  }

 private:
  std::span<Leaf* const> rest_;
  std::size_t ordinal_ = 0;
};

/// A user's wrapper that reads the update is shown the final one, if that can be known yet.
void finish_own_if_last(const detail::Scope& scope) {
  if (!scope.altered_outside) finish_deferred(scope.plan, scope.first_own_deferred);
}

/// Puts a leaf whose source is dense back on its rows, dropping the values of the others.
void keep_named_rows(detail::Plan& plan, Leaf& leaf) {
  const DType dtype = leaf.source->dtype();
  const std::size_t count = leaf.rows->shape.count();
  void* const compact = plan.spills.array<char>(std::max<std::size_t>(count, 1) * size_of(dtype)).data();
  gather_rows(*leaf.source, *leaf.rows, 0, count, compact);
  leaf.source = plan.arena.make(TensorView(compact, dtype, leaf.rows->shape));
  leaf.on_rows = leaf.source_is_rows = true;
}

}  // namespace

void Updates::scale(double factor) { detail::scale_wide(*this, factor); }

void Updates::set_to_zero() {
  if (scope_.first_own_deferred != SIZE_MAX) cancel_moves(scope_);  // A user's stage means to hold still.
  for (Leaf* leaf : scope_.leaves) {
    if (leaf->absent || leaf->zero) continue;
    leaf->zero = true;
    if (leaf->replayable) {
      leaf->clear_ops();
      leaf->source = nullptr;
      leaf->source_is_scratch = false;
    } else {
      append_to_leaf(scope_, *leaf, detail::builtin_kernels<detail::ZeroRule>(),
                     scope_.plan.arena.make(detail::ZeroRule{}), nullptr);
    }
  }
}

double Updates::norm() {
  finish_own_if_last(scope_);
  return static_cast<double>(
      std::sqrt(detail::tree_sums(*this, {detail::squares_of(detail::the_update)})[0]));
}

void Updates::flush() {
  finish_deferred(scope_.plan, scope_.first_own_deferred);
  settle(scope_.plan, scope_.leaves, false);
}

Tree Updates::to_tree() {
  finish_own_if_last(scope_);
  // Only the copy becomes dense.
  const detail::InnerUpdates sparse(*this, [](const Leaf& leaf) { return leaf.on_rows; });
  settle(scope_.plan, sparse.scope().leaves, true);
  settle(scope_.plan, scope_.leaves, false);
  // What is still pending can be replayed, so the copy is made by running it and the leaves are put back.
  std::vector<Leaf> saved;
  saved.reserve(scope_.leaves.size());
  for (const Leaf* leaf : scope_.leaves) saved.push_back(*leaf);
  Tree tree = finish_into_tree(scope_, false);
  for (std::size_t i = 0; i < saved.size(); ++i) *scope_.leaves[i] = saved[i];
  return tree;
}

void Updates::assign(Tree updates) {
  const Node kept(detail::keep_for_update(scope_, std::move(updates)));
  finish_own_if_last(scope_);
  settle(scope_.plan, scope_.leaves, false);
  LeafCursor cursor(scope_);
  const auto difference =
      zip_leaves(Node(*scope_.plan.structure), kept, [&](const Path&, const Node&, const Node& update) {
        Leaf* leaf = cursor.next();
        if (leaf == nullptr) return;
        const bool is_lazy = scope_.lazy_rows && leaf->on_rows;
        leaf->clear_ops();
        set_source(scope_.plan, *leaf, update.content(), "new update");
        if (is_lazy && update.kind() == TreeKind::tensor) keep_named_rows(scope_.plan, *leaf);
      });
  if (difference) detail::fail(scope_.where(), "the tree of new updates {}", *difference);
}

bool Updates::has_params() const { return scope_.plan.has_params; }

TreeView detail::params_of(const Scope& scope, FunctionRef<const TensorView*(const Leaf&)> memory) {
  require_params(scope);
  refresh_masters_now(scope);
  LeafCursor cursor(scope);
  return view_leaves(Node(*scope.plan.structure), [&](const Path&, const Node&) {
    const Leaf* leaf = cursor.next();
    if (leaf == nullptr) return TreeView(absent);
    TensorView param = *memory(*leaf);
    param.set_layout(leaf->layout);
    return TreeView(param);
  });
}

TreeView Updates::params() const {
  return params_of(scope_, [](const Leaf& leaf) { return leaf.param; });
}

const ExtraArgs& Updates::extra_args() const { return *scope_.extra_args; }

}  // namespace optx
