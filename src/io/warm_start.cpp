#include "optx/warm_start.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/messages.hpp"
#include "io/restore.hpp"
#include "io/warm_plan.hpp"
#include "tree/elements.hpp"
#include "tree/state_fields.hpp"

namespace optx {
namespace detail {
namespace {

void read_converting(const StoredTensor& from, const TensorView& to) {
  const DType dtype = from.type().dtype;
  const std::size_t most = std::min(to.size(), kBlockBytes / sizeof(double));
  Tensor stored = Tensor::uninitialized(dtype, {most});
  Tensor converted = Tensor::uninitialized(to.dtype(), {most});
  for (std::size_t first = 0; first < to.size(); first += most) {
    const std::size_t count = std::min(most, to.size() - first);
    from.read(first * size_of(dtype), count * size_of(dtype), stored.data());
    convert(stored.data(), dtype, converted.data(), to.dtype(), count);
    scatter(to, first, count, converted.data());
  }
}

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
    Tensor& result = remapped.emplace_back(&leaf, Tensor(leaf.memory)).second;
    remap_into(result, 0, OldTensor::of(*leaf.stored), *leaf.remapping);
  }

  std::vector<TensorTransfer> transfers;
  for (const WarmLeaf& leaf : plan) {
    if (leaf.stored == nullptr || leaf.remapping) continue;
    if (leaf.stored->known_dtype() == leaf.memory.dtype()) {
      transfers.push_back({leaf.stored, leaf.memory});
    } else {
      read_converting(*leaf.stored, leaf.memory);
    }
  }
  read_tensors(transfers, Verification::already_done);
  for (const auto& [leaf, result] : remapped) scatter(leaf->memory, 0, result.size(), result.data());
}

/// The axes of `shape` whose bit is set in `chosen`.
Shape some_axes(const Shape& shape, unsigned chosen) {
  Shape result;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    if ((chosen >> axis & 1) != 0) result.push_back(shape[axis]);
  }
  return result;
}

/// A moment has all of its parameter's axes, or some if it is factored. Returns their indices, or none if the
/// shapes do not tell which they are.
std::optional<std::vector<std::optional<AxisIndices>>> moment_axes(const WarmLeaf& moment,
                                                                   const WarmLeaf& param,
                                                                   const Remapping& remapping) {
  const Shape old_moment = moment.stored->type().shape;
  const Shape old_param = param.stored->type().shape;
  std::optional<std::vector<std::optional<AxisIndices>>> found;
  for (unsigned chosen = 0; chosen < 1U << old_param.rank(); ++chosen) {
    if (some_axes(old_param, chosen) != old_moment ||
        some_axes(param.memory.shape(), chosen) != moment.memory.shape()) {
      continue;
    }
    std::vector<std::optional<AxisIndices>> axes;
    for (std::size_t axis = 0; axis < old_param.rank(); ++axis) {
      if ((chosen >> axis & 1) != 0) axes.push_back(remapping.axes[axis]);
    }
    if (found && *found != axes) return std::nullopt;
    found = std::move(axes);
  }
  return found;
}

/// `param` is the parameter that `leaf` belongs to, if there is one.
void plan_state_leaf(const Archive& archive, WarmLeaf& leaf, const WarmLeaf* param) {
  if (param != nullptr && param->stored == nullptr) return;
  leaf.stored = archive.find("state/" + leaf.old_path);
  if (leaf.stored == nullptr) return;
  require_convertible(archive.where, leaf);
  const bool same_shape = leaf.stored->type().shape == leaf.memory.shape();
  if (param == nullptr || !param->remapping) {
    if (!same_shape) leaf.stored = nullptr;
    return;
  }
  auto axes = moment_axes(leaf, *param, *param->remapping);
  if (!axes) {
    if (!same_shape || leaf.memory.size() > 1) leaf.stored = nullptr;
  } else if (std::any_of(axes->begin(), axes->end(),
                         [](const auto& indices) { return indices.has_value(); })) {
    leaf.remapping = {archive.where, std::move(*axes), std::nullopt, param->remapping->max_rows_in_memory};
  }
}

/// The parameter at `path` or above it.
const WarmLeaf* owner_of(std::string_view path, const std::map<std::string_view, const WarmLeaf*>& params) {
  while (!params.contains(path)) {
    if (path.empty()) return nullptr;
    const std::size_t slash = path.rfind('/');
    path = path.substr(0, slash == std::string_view::npos ? 0 : slash);
  }
  return params.at(path);
}

std::vector<WarmLeaf> plan_state(const Archive& archive, const std::vector<WarmLeaf>& params,
                                 const StateRef& state) {
  std::map<std::string_view, const WarmLeaf*> by_path;
  for (const WarmLeaf& param : params) by_path.emplace(param.path, &param);
  std::vector<WarmLeaf> plan;
  for_each_array(state.erased(), [&](const StateArray& array) {
    const bool is_tree =
        std::holds_alternative<Mirrored>(array.field) || std::holds_alternative<Unmirrored>(array.field);
    for (WarmLeaf& leaf : warm_leaves(archive.where, tree_of(array.field))) {
      const WarmLeaf* param = is_tree ? owner_of(leaf.path, by_path) : nullptr;
      leaf.old_path = joined_path(
          array.path, param != nullptr ? param->old_path + leaf.path.substr(param->path.size()) : leaf.path);
      leaf.path = joined_path(array.path, leaf.path);
      plan_state_leaf(archive, leaf, param);
      plan.push_back(std::move(leaf));
    }
  });
  return plan;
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
  detail::require_same_structs(archive, state);
  const std::vector<detail::WarmLeaf> plan = detail::plan_state(
      archive, detail::plan_parameters("warm_start_state", archive, params, options), state);
  WarmStartReport report = detail::report_of(archive, plan, "state");
  detail::carry_out(plan);
  return report;
}

}  // namespace optx
