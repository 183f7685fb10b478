#include "optx/monitor.hpp"

#include "compose/definition.hpp"
#include "compose/named_states.hpp"
#include "optx/transforms/scale.hpp"
#include "tree/init_context.hpp"

namespace optx {

using namespace detail;

namespace {

/// A function may give its measurement on another device than the parameters', and its average must follow.
Device device_of(const Tree& measurement) {
  Device device;
  for_each_tensor(measurement, [&](const Path&, const TensorView& leaf) { device = leaf.device(); });
  return device;
}

}  // namespace

Measure measure_with_ema(std::function<Tree(const TreeView&)> measure, double decay,
                         const EmaOptions& options) {
  if (!measure) Arguments("measure_with_ema").refuse("measure", "a function", "an empty one");
  Measure averaged(std::move(measure));
  averaged.transformation = ema(decay, options);
  return averaged;
}

Transformation<MonitorState> monitor(const std::vector<std::pair<std::string, Measure>>& measures) {
  std::vector<NamedTransformation> links;
  for (const auto& [name, measure] : measures) {
    if (!measure.function && !measure.transformation)
      Arguments("monitor").refuse("measures", "functions or transformations",
                                  "an empty function for '" + name + "'");
    links.push_back({name, measure.transformation.value_or(identity())});
  }
  require_distinct("monitor", "measures", links);
  const auto states_of = [links, by_name = order_by_name(links)](Updates& updates, MonitorState& state) {
    return states_in_order(updates, state.measure_states.as<NamedStates>(), links, by_name);
  };
  return Builder<MonitorState>("monitor")
      .effect(Effect::none)
      .mixes_rows()
      .needs_all_leaves()
      .init([=](const TreeView& given) {
        // Measurements are not the optimizer's to round.
        const TreeView params = with_context(given, {.untouched_zeros = context_of(given).untouched_zeros});
        NamedStates states;
        for (const auto& [name, measure] : measures) {
          states.emplace(name, !measure.transformation ? State()
                               : measure.function ? measure.transformation->init(measure.function(params))
                                                  : measure.transformation->init(params));
        }
        return MonitorState{{}, std::move(states)};
      })
      .check(states_of)
      .update([=](Updates& updates, MonitorState& state) {
        const Tree seen = updates.to_tree();
        const std::optional<TreeView> params =
            updates.has_params() ? std::optional(updates.params()) : std::nullopt;
        auto own = states_of(updates, state).begin();
        for (const auto& [name, measure] : measures) {
          Tree result = measure.function ? measure.function(seen) : Tree(absent);
          if (measure.transformation) {
            if (measure.function) move_state(erase(**own), device_of(result));
            result =
                update(definition_of(*measure.transformation), measure.function ? result : seen, erase(**own),
                       params && !measure.function ? &*params : nullptr, updates.extra_args());
          }
          state.measurements[name] = std::move(result);
          ++own;
        }
      });
}

}  // namespace optx
