#include "optx/warm_start.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "transfer/saved_state.hpp"
#include "transfer/set_rates.hpp"
#include "transfer/warm_plan.hpp"

namespace optx {
using namespace detail;
namespace {

/// Finds a struct's old arrays at its own place, under the old paths of their parameters.
void plan_part(Transfer& transfer, SavedState& saved, const PartTensors& to,
               const std::map<std::string_view, const WarmLeaf*>& params) {
  const StatePart& part = *to.part;
  const LeafChange none;
  bool has_old_leaves = false;
  bool goes_on = false;
  for (const auto& [path, tensors] : to.leaves) {
    std::string old_path(tensors.front()->leaf_name());
    const WarmLeaf* param = owner_of(old_path, params);
    if (param != nullptr) {
      for (const StateTensor* tensor : tensors) transfer.start_from(*tensor, param->memory);
      if (param->stored != nullptr) old_path.replace(0, param->path.size(), param->old_path);
    }
    OldLeaf old{part.facts()};
    for (const StateTensor* tensor : tensors) {
      if (Source* source = saved.find(joined_path(name_of(part, *tensor->field), old_path)))
        old.fields.emplace_back(tensor->field->name, source);
    }
    if (old.fields.empty()) continue;
    const LeafOutcome outcome = transfer.take_leaf(tensors, old, param != nullptr ? param->change : none);
    if (outcome == LeafOutcome::copied)
      transfer.take_missed_steps(part, path, saved.find(missed_steps_name(part, old_path)));
    has_old_leaves = true;
    goes_on = goes_on || outcome != LeafOutcome::unrelated;
  }
  for (const StateTensor* number : to.numbers) {
    if (goes_on || !has_old_leaves || number->field->holds(FieldRole::schedule_step))
      transfer.take_number(*number, saved.find(number->name));
  }
}

}  // namespace

WarmStartReport warm_start(const std::filesystem::path& path, const TreeRef& params,
                           const WarmStartOptions& options) {
  const Archive archive("warm_start", path);
  const std::vector<WarmLeaf> plan = plan_parameters("warm_start", archive, params, options);
  const std::string_view folder = archive.is_checkpoint() ? "params" : "";
  WarmStartReport report;
  Moves moves;
  std::set<const StoredTensor*> used;
  for (const WarmLeaf& leaf : plan) {
    report_target(report, leaf.path, leaf.stored != nullptr, leaf.change.named != 0);
    if (leaf.stored == nullptr) continue;
    moves.all.push_back({leaf.path, leaf.memory, leaf.stored, leaf.change.axes, nullptr, leaf.change.fill});
    used.insert(leaf.stored);
    for (const std::string& other : leaf.other_paths) used.insert(archive.find(joined_path(folder, other)));
  }
  for (const StoredTensor& stored : archive.tensors) {
    if (used.contains(&stored) || (!folder.empty() && !is_within(stored.name, folder))) continue;
    report_dropped(report,
                   stored.name.substr(folder.empty() ? 0 : std::min(folder.size() + 1, stored.name.size())));
  }
  moves.prepare(archive.where, options.max_rows_in_memory);
  moves.write();
  return report;
}

WarmStartReport warm_start_state(const std::filesystem::path& path, const TreeView& params,
                                 const StateRef& state, const WarmStartOptions& options) {
  const Archive archive("warm_start_state", path);
  require_checkpoint(archive);
  require_same_optimizer(archive.where, archive.metadata, state);
  const std::vector<WarmLeaf> plan = plan_parameters("warm_start_state", archive, params, options);
  std::map<std::string_view, const WarmLeaf*> by_path;
  for (const WarmLeaf& param : plan) by_path.emplace(param.path, &param);
  SavedState saved(archive);
  Transfer transfer(archive.where, state);
  for (const PartTensors& part : transfer.state.by_part()) plan_part(transfer, saved, part, by_path);
  const PendingRates rates(archive.where, archive.metadata, state);
  WarmStartReport report = transfer.prepare(saved.arrays, options.max_rows_in_memory);
  transfer.commit();
  rates.write();
  return report;
}

}  // namespace optx
