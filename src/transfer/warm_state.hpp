// Where each tensor of a state comes from in a warm start.
#pragma once

#include <map>
#include <set>

#include "transfer/state_restore.hpp"
#include "transfer/warm_plan.hpp"

namespace optx::detail {

/// Makes its checks and changes nothing. The caller carries out `plan()`, and then calls `finish`.
class WarmState {
 public:
  WarmState(const Archive& archive, const std::vector<WarmLeaf>& params, const StateRef& state);

  const std::vector<WarmLeaf>& plan() const { return plan_; }
  /// Gives each leaf its own count, and completes the report.
  void finish(WarmStartReport& report) const;

 private:
  void read_ledgers(const Archive& archive);

  FlatState flat_;
  /// An entry for each of the state's tensors.
  std::vector<WarmLeaf> plan_;
  std::map<const StatePart*, PendingLedger> ledgers_;
  /// The file's tensors that went into those, without "state/".
  std::set<std::string> read_;
  std::vector<std::pair<double*, ChangedHyperparam>> constants_;
};

}  // namespace optx::detail
