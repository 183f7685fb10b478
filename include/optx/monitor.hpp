// Watching the updates as they pass one point of a chain.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "optx/chain.hpp"
#include "optx/transforms/momentum.hpp"

namespace optx {

/// A function from the updates to a number or a tree, a transformation that is run on them, or both in that
/// order.
struct Measure {
  template <class Function>
    requires std::is_invocable_r_v<Tree, const Function&, const TreeView&>
  Measure(Function of_updates) : function(std::move(of_updates)) {}
  template <class S>
  Measure(const Transformation<S>& of_updates) : transformation(of_updates) {}

  std::function<Tree(const TreeView&)> function{};
  std::optional<GradientTransformation> transformation{};
};

/// The moving average of a measure, as `ema` takes it.
Measure measure_with_ema(std::function<Tree(const TreeView&)> measure, double decay,
                         const EmaOptions& options = {});

struct MonitorState {
  Tree measurements{};  ///< A dict with each measure's latest result; empty before the first step.
  State measure_states{};
  OPTX_STATE(MonitorState, holds::auxiliary(holds::any_layout(unmirrored(measurements))),
             holds::auxiliary(holds::other_shapes(measure_states)))
};

/// Keeps each named measure of the updates in the state, and hands them on unchanged. It costs a copy of the
/// updates; for norms alone, track_norms needs none.
Transformation<MonitorState> monitor(const std::vector<std::pair<std::string, Measure>>& measures);

}  // namespace optx
