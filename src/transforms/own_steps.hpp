// Each leaf's own count of steps, for bias correction and for whatever a stage does on a leaf's first step.
#pragma once

#include "engine/definition.hpp"

namespace optx::detail {

/// For each leaf of a scope, the number of the step that it is taking, from 1. A leaf that was absent, or
/// that joined the state later, is behind the state's count.
class OwnSteps {
 public:
  /// `step` is that number for a leaf that has missed none. It changes nothing.
  OwnSteps(const Updates& updates, const StateLedger& ledger, std::int64_t step);

  /// The same, and the ledger notes that the absent leaves miss this step.
  static OwnSteps take(const Updates& updates, StateLedger& ledger, std::int64_t step);

  /// For a state without a count: 1 for a leaf's first step, and 2 for any later one. `has_run` says that the
  /// state shows signs of use; if its ledger does not, it was filled in by hand and no leaf is new.
  static OwnSteps take_uncounted(const Updates& updates, StateLedger& ledger, bool has_run);

  // These two may be asked after the scope has ended, by work that was put off.
  std::int64_t operator[](std::size_t index) const { return steps_[index]; }
  std::int64_t of(const Leaf& leaf) const;
  /// True for a leaf that is not absent and takes its first step.
  bool is_first(std::size_t index) const { return steps_[index] == 1 && !leaves_[index]->absent; }

  /// A function from a leaf's position to `rule_at(its step)`, which lasts until the update ends.
  template <class RuleAt>
  auto rules(RuleAt rule_at) const {
    using Rule = std::invoke_result_t<RuleAt, std::int64_t>;
    return [*this, rule_at, step = std::int64_t{0},
            rule = static_cast<const Rule*>(nullptr)](std::size_t index) mutable {
      if (std::exchange(step, steps_[index]) != steps_[index]) rule = scope_.plan.arena.make(rule_at(step));
      return rule;
    };
  }

  /// As Updates::map, with the rule `rule_at(step)` for each leaf.
  template <class RuleAt, class... Operands>
  void map(RuleAt rule_at, Operands&... operands) const {
    using Rule = std::invoke_result_t<RuleAt, std::int64_t>;
    append_rule_by_leaf(scope_, builtin_kernels<Rule>(), rules(rule_at), {operands...});
  }

  /// Calls `check(step)` for the steps of the leaves that are not absent.
  void for_each_step(FunctionRef<void(std::int64_t)> check) const;

  /// Sets `copy`, on a leaf's first step, to its parameter, which may have been loaded since `init`. With
  /// `absent_too`, also for the leaves that are still waiting for theirs.
  void start_from_params(const Tree& copy, bool absent_too = false) const;

 private:
  Scope& scope_;
  std::span<Leaf* const> leaves_;
  std::span<std::int64_t> steps_;
  /// Whether the ledger lists exactly the scope's leaves.
  bool fits_ = false;
};

/// A tree of a state that has made `count` steps, with absent for the leaves that have taken none of them.
TreeView started_leaves(const Tree& tree, const StateLedger& ledger, std::int64_t count);

}  // namespace optx::detail
