#include "optx/partition.hpp"

#include <algorithm>
#include <numeric>

#include "compose/definition.hpp"
#include "compose/named_states.hpp"
#include "compose/restore_advice.hpp"
#include "optx/transforms/scale.hpp"
#include "state/state_parts.hpp"
#include "support/fail.hpp"
#include "tree/sparse_tree.hpp"

namespace optx {
namespace {

using detail::LinkVisitor;
using Resolve = std::function<LeafValues<Label>(const TreeView& params)>;

auto labelled(const std::string& name) {
  return [&name](const Label& label) { return label.name == name; };
}

/// Each group's position, by its name.
using Positions = std::unordered_map<std::string, std::size_t>;

/// Refuses a label that has no group, and makes equal labels one, so that a step looks each up once.
LeafValues<Label> checked_labels(const std::string& function, const std::vector<NamedTransformation>& groups,
                                 const Positions& positions, const TreeView& params,
                                 const LeafValues<Label>& labels) {
  const auto check = [&](const detail::Path& path, const TensorView&, const Label& label) {
    if (positions.contains(label.name)) return;
    std::string known;
    for (const auto& group : groups) known += fmt::format("{}'{}'", known.empty() ? "" : ", ", group.name);
    detail::fail(function, "expected the label of {} to be one of [{}], got '{}'", path.quoted(), known,
                 label.name);
  };
  detail::for_each_value(params, labels, check);
  detail::ResolvedLeaves shared = *labels.resolved;
  std::vector<detail::LeafValue> first(groups.size());
  for (auto& entry : shared.entries) {
    detail::LeafValue& value = first[positions.at(static_cast<const Label*>(entry.value.get())->name)];
    entry.value = value ? value : value = entry.value;
  }
  return {std::move(shared).seal()};
}

/// The leaves of a scope, sorted by group.
class LeavesByGroup {
 public:
  LeavesByGroup(const detail::Scope& scope, const Positions& positions, const LeafValues<Label>& labels)
      : ends_(scope.plan.arena.array<std::size_t>(positions.size() + 1)),
        leaves_(scope.plan.arena.array<detail::Leaf*>(scope.leaves.size())) {
    const auto position_of = [&](const void* label) {
      const auto found =
          label != nullptr ? positions.find(static_cast<const Label*>(label)->name) : positions.end();
      return found != positions.end() ? found->second : positions.size();
    };
    const detail::ResolvedLeaves* resolved = labels.resolved.get();
    const std::span<std::size_t> groups = scope.plan.arena.array<std::size_t>(leaves_.size());
    if (lines_up(scope, resolved)) {
      const std::span<std::size_t> chosen = scope.plan.arena.array<std::size_t>(resolved->distinct.size());
      std::ranges::transform(resolved->distinct, chosen.begin(), position_of);
      std::ranges::transform(resolved->entries, groups.begin(),
                             [&](const auto& entry) { return chosen[entry.choice]; });
    } else {
      std::ranges::transform(bind_values(scope, resolved), groups.begin(), position_of);
    }
    std::ranges::fill(ends_, 0);
    for (const std::size_t group : groups) ++ends_[group];
    std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), std::size_t{0});
    for (std::size_t i = 0; i < groups.size(); ++i) leaves_[ends_[groups[i]]++] = scope.leaves[i];
  }

  std::span<detail::Leaf* const> operator[](std::size_t group) const {
    return leaves_.first(ends_[group]).subspan(group == 0 ? 0 : ends_[group - 1]);
  }

 private:
  std::span<std::size_t> ends_;
  std::span<detail::Leaf*> leaves_;
};

void compact(State& state, const std::shared_ptr<const Tree>& blank) {
  for (const detail::StatePart& part : detail::parts_of(detail::erase(state))) {
    for (const detail::PartField& field : part.fields) {
      if (field.tree() != nullptr) detail::SparseTree::compact(*field.tree(), blank);
    }
  }
}

Transformation<PartitionState> grouped(const std::string& function,
                                       const std::vector<optx::Group>& transforms, const Resolve& resolve) {
  std::vector<NamedTransformation> groups;
  groups.reserve(transforms.size());
  for (const optx::Group& group : transforms) groups.push_back({group.label.name, group.transformation});
  detail::require_distinct(function, "transforms", groups);
  const std::vector<std::size_t> by_name = detail::order_by_name(groups);
  Positions positions;
  for (const auto& group : groups) positions.emplace(group.name, positions.size());
  detail::Builder<PartitionState> stage(function);
  bool some_group_passes = false;
  for (const auto& [name, inner] : groups) {
    stage.contains(inner);
    some_group_passes |= !definition_of(inner)->contents().negates && !definition_of(inner)->freezes;
  }
  return stage
      .check([=](Updates& updates, PartitionState&) {
        scope_of(updates).plan.may_pass_gradients |= some_group_passes;
      })
      .init([=](const TreeView& params) {
        PartitionState state{.labels = checked_labels(function, groups, positions, params, resolve(params))};
        const auto blank = std::make_shared<const Tree>(map_leaves(
            detail::Node(params), [](const detail::Path&, const detail::Node&) { return absent; }));
        for (const auto& [name, inner] : groups) {
          State own = definition_of(inner)->init(detail::leaves_where(params, state.labels, labelled(name)));
          compact(own, blank);
          state.inner_states.emplace(name, std::move(own));
        }
        return state;
      })
      .notes([](Updates& updates, PartitionState& state, detail::NoteVisitor) {
        detail::note_unmatched(updates, state.labels);
      })
      .runs_links([=](Updates& updates, PartitionState& state, LinkVisitor visit) {
        const std::span<State*> states =
            detail::states_in_order(updates, state.inner_states, groups, by_name);
        const LeavesByGroup leaves(scope_of(updates), positions, state.labels);
        for (std::size_t i = 0; i < groups.size(); ++i) {
          detail::InnerUpdates own(updates, leaves[i]);
          visit(groups[i].name, definition_of(groups[i].transformation), own, detail::erase(*states[i]));
        }
      });
}

/// set_to_zero, whose zeros outlast the links that follow it, such as a decay.
GradientTransformation hold_still() {
  detail::Definition stage = *definition_of(set_to_zero());
  stage.skip = [](Updates& updates, detail::ErasedState, detail::Skip why) {
    if (why == detail::Skip::passes) return;
    cancel_moves(scope_of(updates));
    if (scope_of(updates).later.alters)
      detail::move_when_final(updates, [](Updates& last) { last.set_to_zero(); });
  };
  stage.update = [zero = stage.update, zero_later = stage.skip](Updates& updates, detail::ErasedState state) {
    zero(updates, state);
    zero_later(updates, state, detail::Skip::waits);
  };
  return GradientTransformation(std::make_shared<const detail::Definition>(std::move(stage)));
}

/// Refuses a mask that freezes every leaf because its exclusions, which were to spare some, match none.
void require_some_spared(const std::string& what, const TreeView& params,
                         const detail::ResolvedLeaves& frozen) {
  const auto is_frozen = [](const auto& entry) { return *static_cast<const bool*>(entry.value.get()); };
  if (!frozen.idle_exclusion || frozen.entries.empty() || !std::ranges::all_of(frozen.entries, is_frozen))
    return;
  detail::fail(
      what,
      "the exclude pattern '{}' matches no leaf, so every leaf would be frozen; paths look like '{}'. "
      "To freeze them all, give the mask `true`",
      *frozen.idle_exclusion, paths(params).front());
}

Transformation<MaskedState> masked_as(const std::string& function, const GradientTransformation& inner,
                                      const Mask& mask) {
  return detail::Builder<MaskedState>(function)
      .contains(inner)
      .check([descends = definition_of(inner)->contents().negates](Updates& updates, MaskedState&) {
        scope_of(updates).plan.may_pass_gradients |= descends;
      })
      .init([=](const TreeView& params) {
        const LeafValues<bool> selected = mask.resolve(params, function + ": mask");
        if (definition_of(inner)->freezes)
          require_some_spared(function + ": mask", params, *selected.resolved);
        return MaskedState{
            definition_of(inner)->init(detail::leaves_where(params, selected, std::identity())), selected};
      })
      .notes([](Updates& updates, MaskedState& state, detail::NoteVisitor) {
        detail::note_unmatched(updates, state.mask);
      })
      .runs_links([=](Updates& updates, MaskedState& state, LinkVisitor visit) {
        detail::InnerUpdates own = detail::updates_where(updates, state.mask);
        visit({}, definition_of(inner), own, detail::erase(state.inner_state));
      });
}

}  // namespace

std::string detail::restore_advice(const StateView& state) {
  for (const PartitionState* groups : state.find_all<PartitionState>()) {
    if (groups->labels.resolved && !groups->labels.resolved->restore_advice.empty())
      return "; " + groups->labels.resolved->restore_advice;
  }
  return "";
}

Transformation<PartitionState> multi_transform(const std::vector<optx::Group>& transforms,
                                               const PerLeaf<Label>& param_labels) {
  return grouped("multi_transform", transforms, [=](const TreeView& params) {
    return param_labels.resolve(params, "multi_transform: param_labels");
  });
}

Transformation<PartitionState> partition(const std::vector<optx::Group>& transforms,
                                         const PerLeaf<Label>& param_labels) {
  return multi_transform(transforms, param_labels);
}

Transformation<MaskedState> masked(const GradientTransformation& inner, const Mask& mask) {
  return masked_as("masked", inner, mask);
}

Transformation<MaskedState> freeze(const Mask& mask) { return masked_as("freeze", hold_still(), mask); }

Transformation<PartitionState> selective_transform(const GradientTransformation& inner,
                                                   const Mask& freeze_mask) {
  return grouped("selective_transform", {{"train", inner}, {"freeze", hold_still()}},
                 [=](const TreeView& params) {
                   const std::string what = "selective_transform: freeze_mask";
                   detail::ResolvedLeaves labels = *freeze_mask.resolve(params, what).resolved;
                   require_some_spared(what, params, labels);
                   const auto frozen = std::make_shared<const Label>("freeze");
                   const auto trained = std::make_shared<const Label>("train");
                   for (auto& entry : labels.entries)
                     entry.value = *static_cast<const bool*>(entry.value.get()) ? frozen : trained;
                   return LeafValues<Label>{std::move(labels).seal()};
                 });
}

}  // namespace optx
