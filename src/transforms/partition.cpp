#include "optx/partition.hpp"

#include <algorithm>

#include "engine/definition.hpp"
#include "optx/transforms/scale.hpp"
#include "support/fail.hpp"
#include "transforms/named_states.hpp"

namespace optx {
namespace {

using detail::LinkVisitor;
using Resolve = std::function<LeafValues<Label>(const TreeView& params)>;

auto labelled(const std::string& name) {
  return [&name](const Label& label) { return label.name == name; };
}

void require_known(const std::string& function, const std::vector<NamedTransformation>& groups,
                   const TreeView& params, const LeafValues<Label>& labels) {
  detail::for_each_value(params, labels,
                         [&](const detail::Path& path, const TensorView&, const Label& label) {
                           if (std::any_of(groups.begin(), groups.end(),
                                           [&](const auto& group) { return group.name == label.name; }))
                             return;
                           std::string known;
                           for (const auto& group : groups)
                             known += fmt::format("{}'{}'", known.empty() ? "" : ", ", group.name);
                           detail::fail(function, "expected the label of {} to be one of [{}], got '{}'",
                                        path.quoted(), known, label.name);
                         });
}

Transformation<PartitionState> grouped(const std::string& function, const std::vector<Group>& transforms,
                                       const Resolve& resolve) {
  std::vector<NamedTransformation> groups;
  groups.reserve(transforms.size());
  for (const Group& group : transforms) groups.push_back({group.label.name, group.transformation});
  detail::require_distinct(function, "transforms", groups);
  detail::Stage<PartitionState> stage(function);
  for (const auto& [name, inner] : groups) stage.contains(inner);
  return stage
      .init([=](const TreeView& params) {
        PartitionState state{.labels = resolve(params)};
        require_known(function, groups, params, state.labels);
        for (const auto& [name, inner] : groups) {
          state.inner_states.emplace(
              name, inner.definition()->init(detail::leaves_where(params, state.labels, labelled(name))));
        }
        return state;
      })
      .check([=](Updates& updates, PartitionState& state) {
        detail::require_names(updates, state.inner_states, groups);
      })
      .notes([](Updates& updates, PartitionState& state, detail::NoteVisitor) {
        detail::note_unmatched(updates, state.labels);
      })
      .runs_links([=](Updates& updates, PartitionState& state, LinkVisitor visit) {
        for (const auto& [name, inner] : groups) {
          detail::InnerUpdates own = detail::updates_where(updates, state.labels, labelled(name));
          visit(name, inner.definition(), own, detail::erase(state.inner_states.at(name)));
        }
      });
}

Transformation<MaskedState> masked_as(const std::string& function, const GradientTransformation& inner,
                                      const Mask& mask) {
  return detail::Stage<MaskedState>(function)
      .contains(inner)
      .init([=](const TreeView& params) {
        const LeafValues<bool> selected = mask.resolve(params, function + ": mask");
        return MaskedState{inner.definition()->init(detail::leaves_where(params, selected, std::identity())),
                           selected};
      })
      .notes([](Updates& updates, MaskedState& state, detail::NoteVisitor) {
        detail::note_unmatched(updates, state.mask);
      })
      .runs_links([=](Updates& updates, MaskedState& state, LinkVisitor visit) {
        detail::InnerUpdates own = detail::updates_where(updates, state.mask);
        visit({}, inner.definition(), own, detail::erase(state.inner_state));
      });
}

}  // namespace

Transformation<PartitionState> multi_transform(const std::vector<Group>& transforms,
                                               const PerLeaf<Label>& param_labels) {
  return grouped("multi_transform", transforms, [=](const TreeView& params) {
    return param_labels.resolve(params, "multi_transform: param_labels");
  });
}

Transformation<PartitionState> partition(const std::vector<Group>& transforms,
                                         const PerLeaf<Label>& param_labels) {
  return multi_transform(transforms, param_labels);
}

Transformation<MaskedState> masked(const GradientTransformation& inner, const Mask& mask) {
  return masked_as("masked", inner, mask);
}

Transformation<MaskedState> freeze(const Mask& mask) { return masked_as("freeze", set_to_zero(), mask); }

Transformation<PartitionState> selective_transform(const GradientTransformation& inner,
                                                   const Mask& freeze_mask) {
  return grouped(
      "selective_transform", {{"train", inner}, {"freeze", set_to_zero()}}, [=](const TreeView& params) {
        detail::ResolvedLeaves labels =
            *freeze_mask.resolve(params, "selective_transform: freeze_mask").resolved;
        const auto frozen = std::make_shared<const Label>("freeze");
        const auto trained = std::make_shared<const Label>("train");
        for (auto& entry : labels.entries)
          entry.value = *static_cast<const bool*>(entry.value.get()) ? frozen : trained;
        return LeafValues<Label>{std::make_shared<const detail::ResolvedLeaves>(std::move(labels))};
      });
}

}  // namespace optx
