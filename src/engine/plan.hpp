// Everything that one call of update or step works with.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/arena.hpp"
#include "engine/leaf.hpp"
#include "engine/route.hpp"
#include "optx/extra_args.hpp"
#include "optx/updates.hpp"

namespace optx::detail {

/// What one thread needs to hold a whole leaf.
struct WorkerScratch {
  Arena leaf;
  Arena temporaries;
};

/// Work that a stage has put off; see deferred.hpp.
struct Deferred {
  const Scope* scope;
  Action action;
  bool is_move;
  bool done = false;
};

/// Its memory is reused by the calling thread's next call.
struct Plan {
  /// The public function that was called, for errors.
  std::string_view function;
  /// The tree whose structure the updates have: the parameters, or without them the gradients.
  const TreeView* structure = nullptr;
  bool has_params = false;
  /// The float leaves, in the tree's order.
  std::vector<Leaf> leaves;

  /// For operations and other small things.
  Arena arena;
  /// For updates that must be stored between two sweeps.
  Arena spills;
  std::vector<std::pair<void*, void (*)(void*)>> destructors;
  std::vector<Deferred> deferred;
  std::vector<WorkerScratch> workers;
  Route route;

  std::string path_of(const Leaf& leaf) const;
};

/// A link of a composition that is being visited, for errors.
struct Link {
  const Link* parent;
  std::string_view name;
  /// Its position or name in its parent, if that has several.
  std::string_view label;
};

/// Adds up sums over the whole tree when its leaves are spread over several processes.
struct Combiner {
  void (*add_across)(const void* context, Sums& sums);
  const void* context;
};

/// The part of a plan that a transformation sees. A wrapper hands its inner transformation a changed copy.
struct Scope {
  Plan& plan;
  std::span<Leaf* const> leaves;
  const ExtraArgs* extra_args;
  const Link* link = nullptr;
  /// Row-sparse updates stay on their rows whatever the stage.
  bool lazy_rows = false;
  /// A later stage may change the update.
  bool altered_later = false;
  /// The leaves are this process's share, and their updates leave it when the inner transformation returns.
  bool sharded = false;
  /// Within a user's stage, the first of the plan's deferred actions that it may own.
  std::size_t first_own_deferred = SIZE_MAX;
  /// Within a user's stage, `altered_later` as it is outside.
  bool altered_outside = false;
  /// State of a half type is rounded stochastically.
  bool stochastic = false;
  /// With a leaf's path and a value's position, it gives the rules their random numbers.
  std::uint64_t seed = 0;
  const Combiner* combiner = nullptr;
  /// Collects, for `describe`, the exclusion patterns that match nothing.
  std::vector<std::string>* unmatched_patterns = nullptr;

  /// Such as "step: scale_by_adam in adamw[0]".
  std::string where() const;
};

/// Starts a plan from the gradients, after checking them against the parameters, and ends it when it dies.
class OpenPlan {
 public:
  /// `what` is the word for `grads` in errors.
  OpenPlan(std::string_view function, const TreeView& grads, const TreeView* params,
           const ExtraArgs* extra_args = nullptr, std::string_view what = "gradient");

  OpenPlan(const OpenPlan&) = delete;

  Scope& scope() { return scope_; }
  Updates& updates() { return updates_; }

 private:
  struct GiveBack {
    void operator()(Plan* plan) const;
  };

  std::unique_ptr<Plan, GiveBack> plan_;
  Scope scope_;
  Updates updates_{scope_};
};

/// A copy of a scope, to be changed and handed to an inner transformation as its Updates.
class InnerUpdates : public Updates {
 public:
  explicit InnerUpdates(const Updates& outer) : Updates(copy_), copy_(outer.scope()) {}

  /// With only the leaves for which `keep(const Leaf&)` holds; it is called for each in order.
  template <class Keep>
  InnerUpdates(const Updates& outer, Keep keep) : InnerUpdates(outer) {
    const std::span<Leaf*> kept = copy_.plan.arena.array<Leaf*>(copy_.leaves.size());
    std::size_t count = 0;
    for (Leaf* leaf : copy_.leaves) {
      if (keep(*leaf)) kept[count++] = leaf;
    }
    copy_.leaves = kept.first(count);
  }

  InnerUpdates(const InnerUpdates& outer) : InnerUpdates(static_cast<const Updates&>(outer)) {}

 private:
  Scope copy_;
};

}  // namespace optx::detail
