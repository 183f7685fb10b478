#include "optx/custom.hpp"

#include "compose/definition.hpp"

namespace optx {

detail::DefinitionPtr detail::needing_all_leaves(const DefinitionPtr& definition) {
  auto marked = std::make_shared<Definition>(*definition);
  marked->needs_all_leaves = true;
  marked->likely_links = nullptr;  // It has no Updates to apply them to.
  return marked;
}

Transformation<EmptyState> stateless(std::function<Tree(Tree, const std::optional<TreeView>&)> f) {
  if (!f) detail::Arguments("stateless").refuse("f", "a function", "an empty one");
  return from_trees([](const TreeView&) { return EmptyState{}; },
                    [next = std::move(f)](Tree updates, EmptyState&, const std::optional<TreeView>& params) {
                      return next(std::move(updates), params);
                    },
                    {.name = "stateless"});
}

Transformation<SnapshotState> snapshot(const std::string& measure_name,
                                       std::function<Tree(const TreeView&)> measure) {
  if (!measure) detail::Arguments("snapshot").refuse("measure", "a function", "an empty one");
  return detail::Builder<SnapshotState>("snapshot")
      .effect(detail::Effect::none)
      .mixes_rows()
      .needs_all_leaves()
      .init([=](const TreeView& params) {
        return SnapshotState{Tree{{measure_name, measure(detail::with_context(params, {}))}}};
      })
      .update([=](Updates& updates, SnapshotState& state) {
        state.measurement[measure_name] = measure(updates.to_tree());
      });
}

}  // namespace optx
