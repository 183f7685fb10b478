#include "optx/warm_start.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/safetensors/finite.hpp"
#include "state/state_fields.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "tensor/memory.hpp"
#include "transfer/state_restore.hpp"
#include "transfer/warm_plan.hpp"
#include "transfer/warm_state.hpp"

namespace optx {
namespace detail {
namespace {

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
  }
  for (const StoredTensor& stored : archive.tensors) {
    if (used.contains(&stored) || (!part.empty() && !is_within(stored.name, part))) continue;
    report.unused.push_back(
        stored.name.substr(part.empty() ? 0 : std::min(part.size() + 1, stored.name.size())));
  }
  return report;
}

/// For a leaf that is loaded as it is. remap_into checks the others, and only the cells that they keep.
void require_in_range(const Archive& archive, const WarmLeaf& leaf) {
  const DType dtype = element_dtype(leaf.memory.dtype());
  if (!can_overflow(element_dtype(leaf.stored->type().dtype), dtype)) return;
  const std::string where = fmt::format("{}: {}", archive.where, quoted_path(leaf.path));
  const OldTensor old = OldTensor::of(*leaf.stored);
  const std::size_t width = size_of(old.type.dtype);
  const std::size_t most = std::min(leaf.memory.size(), kBlockBytes / width);
  const std::shared_ptr<void> stored = allocate(most * width);
  const std::shared_ptr<void> converted = allocate(most * width);
  for (std::size_t first = 0; first < leaf.memory.size(); first += most) {
    const std::size_t count = std::min(most, leaf.memory.size() - first);
    old.read(first * width, count * width, stored.get());
    convert_in_range(where, stored.get(), old.type.dtype, converted.get(), dtype, count);
  }
}

/// Whatever can fail comes before the first write.
void carry_out(const Archive& archive, const std::vector<WarmLeaf>& plan) {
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
    if (leaf.stored == nullptr || leaf.remapping) continue;
    require_in_range(archive, leaf);
    transfers.push_back({leaf.stored, leaf.memory});
  }

  read_tensors(transfers, Verification::already_done);
  for (const WarmLeaf& leaf : plan) {
    if (leaf.stored == nullptr && leaf.start) writable(leaf.memory).copy_from(*leaf.start);
  }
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
  detail::carry_out(archive, plan);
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
  detail::carry_out(archive, warm.plan());
  warm.finish(report);
  return report;
}

}  // namespace optx
