#include "transfer/warm_state.hpp"

#include "support/messages.hpp"
#include "transfer/state_restore.hpp"

namespace optx::detail {
namespace {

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
    leaf.remapping = {fmt::format("{}: {}", archive.where, quoted_path(leaf.path)), std::move(*axes),
                      std::nullopt, param->remapping->max_rows_in_memory};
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

}  // namespace

WarmState::WarmState(const Archive& archive, const std::vector<WarmLeaf>& params, const StateRef& state)
    : flat_(archive.where, state), constants_(constant_hyperparams(flat_)) {
  std::map<std::string_view, const WarmLeaf*> by_path;
  for (const WarmLeaf& param : params) by_path.emplace(param.path, &param);
  for (const StateTensor& tensor : flat_.tensors) {
    const std::string field = tensor.part->place + tensor.field->name;
    WarmLeaf leaf{tensor.name.substr(kStatePrefix.size()), tensor.memory};
    const std::string path = leaf.path.substr(std::min(field.size() + 1, leaf.path.size()));
    const WarmLeaf* param = tensor.field->tree() != nullptr ? owner_of(path, by_path) : nullptr;
    leaf.old_path =
        joined_path(field, param != nullptr ? param->old_path + path.substr(param->path.size()) : path);
    plan_state_leaf(archive, leaf, param);
    if (param != nullptr && param->memory.shape() == leaf.memory.shape() && starts_from_params(tensor))
      leaf.start = param->memory;
    plan_.push_back(std::move(leaf));
  }
  read_ledgers(archive);
}

void WarmState::read_ledgers(const Archive& archive) {
  ledgers_ = pending_ledgers(flat_);
  for (std::size_t i = 0; i < plan_.size(); ++i) {
    StateTensor old = flat_.tensors[i];
    if (!ledgers_.contains(old.part) || old.field != old.part->leaf_tree() || plan_[i].stored == nullptr)
      continue;
    old.name = plan_[i].stored->name;
    std::int64_t& missed = ledgers_.at(old.part).missed[old.path];
    if (const StoredTensor* stored = archive.find(old.missed_steps_name())) {
      missed = read_missed_steps(archive.where, stored->name, load_tensor(*stored));
      read_.insert(stored->name.substr(kStatePrefix.size()));
    }
  }
  for (std::size_t i = 0; i < plan_.size(); ++i) {
    if (plan_[i].stored == nullptr) keep_own_count(ledgers_, flat_.tensors[i]);
  }
}

void WarmState::finish(WarmStartReport& report) const {
  for (const auto& [part, ledger] : ledgers_) part->set_ages(ledger.ages, ledger.missed);
  std::erase_if(report.unused, [&](const std::string& name) { return read_.contains(name); });
  for (const auto& [value, constant] : constants_) {
    if (*value != constant.given)
      report.warnings.push_back(fmt::format("{} was {}, and is now the file's {}", in_quotes(constant.name),
                                            constant.given, *value));
  }
}

}  // namespace optx::detail
