#include "optx/warm_start.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/messages.hpp"
#include "io/restore.hpp"
#include "io/warm_plan.hpp"
#include "io/warm_state.hpp"
#include "tree/elements.hpp"
#include "tree/state_fields.hpp"

namespace optx {
namespace detail {
namespace {

void warn_if_nothing_is_kept(const WarmLeaf& leaf, const Remapping& remapping, WarmStartReport& report) {
  if (leaf.stored->bytes == 0 || leaf.memory.size() == 0) return;
  for (std::size_t axis = 0; axis < remapping.axes.size(); ++axis) {
    const std::optional<AxisIndices>& indices = remapping.axes[axis];
    if (!indices || *std::max_element(indices->begin(), indices->end()) >= 0) continue;
    report.warnings.push_back(fmt::format(
        "{} keeps no old value: every index of its axis {} is -1, as when the vocabularies have no token in "
        "common",
        in_quotes(leaf.path), axis));
    return;
  }
}

/// `part` is the part of the file that `plan` draws on: "params", "state", or "" for all of it.
WarmStartReport report_of(const Archive& archive, const std::vector<WarmLeaf>& plan, std::string_view part) {
  WarmStartReport report;
  std::set<const StoredTensor*> used;
  for (const WarmLeaf& leaf : plan) {
    (leaf.stored == nullptr ? report.fresh
     : leaf.remapping       ? report.remapped
                            : report.loaded)
        .push_back(leaf.path);
    used.insert(leaf.stored);
    for (const std::string& other : leaf.other_paths) {
      if (leaf.stored != nullptr) used.insert(archive.find(joined_path(part, other)));
    }
    if (leaf.stored != nullptr && leaf.remapping) warn_if_nothing_is_kept(leaf, *leaf.remapping, report);
  }
  for (const StoredTensor& stored : archive.tensors) {
    if (used.contains(&stored) || (!part.empty() && !is_within(stored.name, part))) continue;
    report.unused.push_back(
        stored.name.substr(part.empty() ? 0 : std::min(part.size() + 1, stored.name.size())));
  }
  return report;
}

/// Whatever can fail comes before the first write.
void carry_out(const std::vector<WarmLeaf>& plan) {
  std::vector<const StoredTensor*> sources;
  for (const WarmLeaf& leaf : plan) {
    if (leaf.stored != nullptr) sources.push_back(leaf.stored);
  }
  verify_tensors(sources);
  std::vector<std::pair<const WarmLeaf*, Tensor>> remapped;
  for (const WarmLeaf& leaf : plan) {
    if (leaf.stored == nullptr || !leaf.remapping) continue;
    Tensor& result =
        remapped.emplace_back(&leaf, Tensor::uninitialized(leaf.memory.dtype(), leaf.memory.shape())).second;
    result.ref().copy_from(leaf.start.value_or(leaf.memory));
    remap_into(result, 0, OldTensor::of(*leaf.stored), *leaf.remapping);
  }

  std::vector<TensorTransfer> transfers;
  for (const WarmLeaf& leaf : plan) {
    if (leaf.stored == nullptr && leaf.start) writable(leaf.memory).copy_from(*leaf.start);
    if (leaf.stored != nullptr && !leaf.remapping) transfers.push_back({leaf.stored, leaf.memory});
  }
  read_tensors(transfers, Verification::already_done);
  for (const auto& [leaf, result] : remapped) {
    is_quantized(result.dtype()) || !leaf->memory.device().is_cpu()
        ? writable(leaf->memory).copy_from(result)
        : scatter(leaf->memory, 0, result.size(), result.data());
  }
}

}  // namespace
}  // namespace detail

WarmStartReport warm_start(const std::filesystem::path& path, const TreeRef& params,
                           const WarmStartOptions& options) {
  const detail::Archive archive("warm_start", path);
  const std::vector<detail::WarmLeaf> plan = detail::plan_parameters("warm_start", archive, params, options);
  WarmStartReport report = detail::report_of(archive, plan, archive.is_checkpoint() ? "params" : "");
  detail::carry_out(plan);
  return report;
}

WarmStartReport warm_start_state(const std::filesystem::path& path, const TreeView& params,
                                 const StateRef& state, const WarmStartOptions& options) {
  const detail::Archive archive("warm_start_state", path);
  detail::require_checkpoint(archive);
  detail::require_same_optimizer(archive.where, archive.metadata, state);
  const detail::WarmState warm(archive, detail::plan_parameters("warm_start_state", archive, params, options),
                               state);
  WarmStartReport report = detail::report_of(archive, warm.plan(), "state");
  detail::carry_out(warm.plan());
  warm.finish(report);
  return report;
}

}  // namespace optx
