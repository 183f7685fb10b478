#include "optx/detail/optimizer_core.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <unordered_set>

#include "compose/rates.hpp"
#include "io/safetensors/header.hpp"
#include "state/dormant.hpp"
#include "support/messages.hpp"
#include "transfer/flat_state.hpp"
#include "transfer/labelled_state.hpp"
#include "tree/surroundings.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kName = "libtorch::Optimizer";
constexpr const char* kRatesKey = "optx.rates";

/// While it lives, this thread's stages take their rates through `changes`.
struct WithChanges : Surrounded {
  explicit WithChanges(RateChanges given) : changes(std::move(given)) {
    surroundings().rate_changes = &changes;
  }

  RateChanges changes;
};

/// Those of one group, or all. The first stands for them.
std::vector<RateStage> stages_of(const std::string& group, std::vector<RateStage> stages) {
  std::unordered_set<PathHash> covered;
  for (const RateStage& stage : stages) {
    if (!stage.can_change)
      fail(kName, "the rate of fromage cannot be set; give it a schedule, or use inject_hyperparams");
    if (!std::ranges::all_of(stage.leaves, [&](PathHash leaf) { return covered.insert(leaf).second; }))
      fail(kName, "expected one learning rate for each parameter, got two; use scale for other factors");
  }
  if (stages.empty()) {
    fail(kName,
         "expected a transformation with a learning rate, got none; use scale_by_learning_rate, a "
         "schedule or inject_hyperparams");
  }
  std::erase_if(stages, [&](const RateStage& stage) {
    return !group.empty() && std::ranges::count(stage.labels, group) == 0;
  });
  if (stages.empty())
    fail(kName, "expected the label of a group with a learning rate, got {}", in_quotes(group));
  return stages;
}

}  // namespace

OptimizerCore::OptimizerCore(GradientTransformation transformation, TreeView params,
                             std::set<std::string> frozen)
    : transformation_(std::move(transformation)),
      params_(std::move(params)),
      frozen_(std::move(frozen)),
      state_(with_dormant_leaves(frozen_, [&] { return transformation_.init(params_); })) {}

void OptimizerCore::step(const TreeRef& params, const TreeView& grads, const ExtraArgs& extra_args) {
  LeafPaths woken;
  for (const std::string& name : frozen_) {
    if (grads[name].kind() != TreeKind::absent) woken.insert(name);
  }
  const WithChanges with(resolved_changes());
  transformation_.step(params, grads, state_, extra_args);
  if (woken.empty()) return;
  wake_leaves(state_, woken);
  for (const std::string& name : woken) frozen_.erase(name);
}

RateChanges OptimizerCore::resolved_changes() const {
  RateChanges resolved;
  const bool has_groups = changes_.size() > changes_.count("");
  const std::vector<RateStage> stages =
      has_groups ? rate_stages(kName, transformation_, params_, state_) : std::vector<RateStage>();
  for (const auto& [group, change] : changes_) {
    if (group.empty()) resolved.all = {change.first, change.second};
    for (const RateStage& stage : stages) {
      if (std::ranges::count(stage.labels, group) > 0)
        resolved.of_groups[stage.fingerprint] = {change.first, change.second};
    }
  }
  return resolved;
}

double OptimizerCore::rate(const std::string& group) const {
  const RateStage first = stages_of(group, rate_stages(kName, transformation_, params_, state_)).front();
  const WithChanges with(resolved_changes());
  return changed_rate(first.fingerprint, first.rate);
}

std::optional<double> OptimizerCore::constant_rate() const {
  try {
    if (stages_of("", rate_stages(kName, transformation_, params_, state_)).front().is_constant)
      return rate("");
  } catch (const std::exception&) {  // `rate` and `step` report it to those who need a rate.
    return std::nullopt;
  }
  return std::nullopt;
}

void OptimizerCore::set_rate(const std::string& group, double rate) {
  Arguments(kName).non_negative("rate", rate);
  if (rate == this->rate(group)) return;
  const std::vector<RateStage> stages =
      stages_of(group, rate_stages(kName, transformation_, params_, state_));
  RateChanges now = resolved_changes();
  const RateStage& first = stages.front();
  const RateChange change = group.empty()
                                ? RateChange{now.of_groups[first.fingerprint](first.rate), rate}
                                : RateChange{first.rate, RateChange{now.all.to, now.all.from}(rate)};
  if (!group.empty() && now.all.to == 0)
    fail(kName, "cannot set the rate of {} while set_lr holds all rates at 0; raise that first",
         in_quotes(group));
  if (!std::isfinite(change.to / change.from)) {
    fail(kName,
         "a rate is set as a factor of the transformation's own, which is 0 at this step, so it cannot "
         "become {}; give the transformation a rate above 0",
         rate);
  }
  for (const RateStage& stage : stages) {
    for (const std::string& label : stage.labels) {
      if (!group.empty() && label != group && changes_.contains(label))
        fail(kName, "cannot set the rate of {}, which shares parameters with {}, whose rate has been set",
             in_quotes(group), in_quotes(label));
    }
  }
  changes_[group] = {change.from, change.to};
}

Metadata OptimizerCore::save(FunctionRef<void(const std::string&, std::span<const char>)> store) const {
  Metadata metadata = save_labelled(state_, store);
  Metadata rates;
  for (const auto& [group, change] : changes_)
    rates[group] = fmt::format("{} {}", change.first, change.second);
  if (!rates.empty()) metadata[kRatesKey] = json_object(kName, rates);
  return metadata;
}

std::vector<ChangedHyperparam> OptimizerCore::load(
    const Metadata& metadata, const std::map<std::string, std::span<const char>>& arrays) {
  decltype(changes_) changes;
  for (const auto& [group, text] : read_object(kName, metadata, kRatesKey)) {
    auto& [from, to] = changes[group];
    std::istringstream numbers(text);
    numbers.imbue(std::locale::classic());
    if (!(numbers >> from >> to) || !std::isfinite(to / from))
      fail_damaged(kName, "expected two rates in the archive, got {}", in_quotes(text));
  }
  std::vector<ChangedHyperparam> changed = load_labelled(state_, metadata, arrays);
  changes_ = std::move(changes);
  return changed;
}

void OptimizerCore::save_torch_state(const std::filesystem::path& path) const {
  const WithChanges with(resolved_changes());
  optx::save_torch_state(path, transformation_, params_, state_);
}

void OptimizerCore::load_torch_state(const std::filesystem::path& path,
                                     const LoadTorchStateOptions& options) {
  const WithChanges with(resolved_changes());
  state_ = with_dormant_leaves(
      frozen_, [&] { return optx::load_torch_state(path, transformation_, params_, options); });
}

}  // namespace optx::detail
