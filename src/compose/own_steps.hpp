// Each leaf's own count of steps, for bias correction and for whatever a stage does on a leaf's first step.
#pragma once

#include <algorithm>

#include "compose/definition.hpp"

namespace optx::detail {

/// For each leaf of a scope, the number of the step that it is taking, from 1. A leaf that was absent, or
/// that joined the state later, is behind the state's count.
class OwnSteps {
 public:
  /// `step` is the number of the step of a leaf that has missed none. The ledger is only read.
  OwnSteps(const Updates& updates, const StateLedger& ledger, std::int64_t step);

  /// Reads the leaves' steps, and notes in the ledger that the absent leaves miss this one.
  static OwnSteps take(const Updates& updates, StateLedger& ledger, std::int64_t step);

  /// For a state without a count: 1 for a leaf's first step, and 2 for any later one. `has_run` says that the
  /// state shows signs of use; if its ledger does not, it was filled in by hand and no leaf is new.
  static OwnSteps take_uncounted(const Updates& updates, StateLedger& ledger, bool has_run);

  // These two may be asked after the scope has ended, by work that was put off.
  std::int64_t operator[](std::size_t position) const { return steps_.empty() ? step_ : steps_[position]; }
  /// A leaf's step, by its entry in the columns.
  std::int64_t of(std::size_t index) const;
  /// True for a leaf that is not absent and takes its first step.
  bool is_first(std::size_t position) const {
    return (*this)[position] == 1 && !leaves_[position]->is_absent();
  }

  /// `rule_at(its step)` for each leaf that is not absent.
  template <class RuleAt, class Rule = std::invoke_result_t<RuleAt, std::int64_t>>
  ByLeaf<Rule> rules(RuleAt rule_at) const {
    return {scope_, [&, step = std::int64_t{0}, rule = Rule{}](std::size_t i) mutable {
              if (!leaves_[i]->is_absent() && std::exchange(step, (*this)[i]) != (*this)[i])
                rule = rule_at(step);
              return rule;
            }};
  }

  /// As map_rule, with the rule `rule_at(step)` for each leaf.
  template <class RuleAt, class... Inputs>
  void map(RuleAt rule_at, const Inputs&... inputs) const {
    if (std::ranges::all_of(groups_of(scope_), &detail::Group::is_absent)) return;
    steps_.empty() ? map_rule(Updates(scope_), rule_at(step_), inputs...)
                   : map_rule(Updates(scope_), rules(rule_at), inputs...);
  }

  /// Calls `check(step)` for the steps of the leaves that are not absent.
  void for_each_step(FunctionRef<void(std::int64_t)> check) const;

  /// Sets `copy`, on a leaf's first step, to its parameter, which may have been loaded since `init`. With
  /// `absent_too`, also for the leaves that are still waiting for theirs.
  void start_from_params(const Tree& copy, bool absent_too = false) const;

 private:
  Scope& scope_;
  std::span<Leaf* const> leaves_;
  std::int64_t step_;
  /// Empty if every leaf takes `step_`.
  std::span<std::int64_t> steps_;
  /// Whether the ledger lists exactly the scope's leaves.
  bool fits_ = false;
};

/// A tree of a state that has made `count` steps, with absent for the leaves that have taken none of them.
TreeView started_leaves(const Tree& tree, const StateLedger& ledger, std::int64_t count);

}  // namespace optx::detail
