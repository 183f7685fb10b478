#include "optx/detail/optimizer_core.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <unordered_set>

#include "compose/rates.hpp"
#include "compose/users.hpp"
#include "io/safetensors/header.hpp"
#include "state/dormant.hpp"
#include "support/messages.hpp"
#include "transfer/flat_state.hpp"
#include "transfer/labelled_state.hpp"
#include "transfer/set_rates.hpp"
#include "tree/init_context.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kName = "libtorch::Optimizer";

bool is_in_group(const RateStage& stage, const std::string& group) {
  return group.empty() || std::ranges::count(stage.labels, group) > 0;
}

RateChange& change_for(const std::string& group, SetRate& set) {
  return group.empty() ? set.of_all : set.of_group;
}

/// The stage whose rate stands for a group's.
RateStage first_of(const std::string& group, std::vector<RateStage> stages) {
  std::unordered_set<PathHash> covered;
  for (const RateStage& stage : stages) {
    if (stage.kind == OwnRate::Kind::fixed)
      fail(kName, "the rate of fromage cannot be set; give it a schedule, or use inject_hyperparams");
    if (!std::ranges::all_of(stage.leaves, [&](PathHash leaf) { return covered.insert(leaf).second; }))
      fail(kName, "expected one learning rate for each parameter, got two; use scale for other factors");
  }
  if (stages.empty()) {
    fail(kName,
         "expected a transformation with a learning rate, got none; use scale_by_learning_rate, a "
         "schedule or inject_hyperparams");
  }
  const auto first =
      std::ranges::find_if(stages, [&](const RateStage& stage) { return is_in_group(stage, group); });
  if (first == stages.end())
    fail(kName, "expected the label of a group with a learning rate, got {}", in_quotes(group));
  return *first;
}

/// The rates of an archive from before they were state, by their groups' labels.
std::map<std::string, RateChange, std::greater<>> read_group_rates(const Metadata& metadata) {
  std::map<std::string, RateChange, std::greater<>> changes;  // The empty label, of all groups, comes last.
  for (const auto& [group, text] : read_object(kName, metadata, "optx.rates")) {
    auto& [from, to] = changes[group];
    std::istringstream numbers(text);
    numbers.imbue(std::locale::classic());
    if (!(numbers >> from >> to) || !std::isfinite(to / from))
      fail_damaged(kName, "expected two rates in the archive, got {}", in_quotes(text));
  }
  return changes;
}

void apply_group_rate(const std::string& group, const RateChange& change, std::vector<RateStage> stages) {
  std::erase_if(stages, [&](const RateStage& stage) { return !is_in_group(stage, group); });
  const auto first = std::ranges::find(stages, OwnRate::Kind::settable, &RateStage::kind);
  // A constant that the program has since changed wins.
  if (first == stages.end() ||
      (first->is_constant && first->set.of_group == RateChange() && first->rate != change.from))
    return;
  for (RateStage& stage : stages) {
    change_for(group, stage.set) = change;
    stage.ledger->set_rate = stage.set;
  }
}

}  // namespace

OptimizerCore::OptimizerCore(GradientTransformation transformation, TreeView params,
                             std::set<std::string> frozen)
    : transformation_(std::move(transformation)),
      params_(with_context(std::move(params), {.untouched_zeros = !frozen.empty(),
                                               .inner_links = std::make_shared<InnerLinks>()})),
      frozen_(std::move(frozen)),
      state_(transformation_.init(params_)) {
  if (!frozen_.empty()) make_dormant(state_, frozen_);
}

void OptimizerCore::step(const TreeRef& params, const TreeView& grads, const ExtraArgs& extra_args) {
  LeafPaths woken;
  for (const std::string& name : frozen_) {
    if (grads[name].kind() != TreeKind::absent) woken.insert(name);
  }
  transformation_.step(params, grads, state_, extra_args);
  if (woken.empty()) return;
  wake_leaves(state_, woken);
  for (const std::string& name : woken) frozen_.erase(name);
}

double OptimizerCore::rate(const std::string& group) const {
  return first_of(group, rate_stages(kName, transformation_, params_, state_)).changed_rate();
}

std::optional<double> OptimizerCore::constant_rate() const {
  try {
    const RateStage first = first_of("", rate_stages(kName, transformation_, params_, state_));
    if (first.is_constant) return first.changed_rate();
  } catch (const std::exception&) {  // `rate` and `step` report it to those who need a rate.
    return std::nullopt;
  }
  return std::nullopt;
}

void OptimizerCore::set_rate(const std::string& group, double rate) {
  Arguments(kName).non_negative("rate", rate);
  RateStage first = first_of(group, rate_stages(kName, transformation_, params_, state_));
  if (rate == first.changed_rate()) return;
  const RateChange all = first.set.of_all;
  const RateChange change = group.empty() ? RateChange{first.set.of_group(first.rate), rate}
                                          : RateChange{first.rate, RateChange{all.to, all.from}(rate)};
  if (!group.empty() && all.to == 0)
    fail(kName, "cannot set the rate of {} while set_lr holds all rates at 0; raise that first",
         in_quotes(group));
  if (!std::isfinite(change.to / change.from)) {
    fail(kName,
         "a rate is set as a factor of the transformation's own, which is 0 at this step, so it cannot "
         "become {}; give the transformation a rate above 0",
         rate);
  }
  const RateChange before = change_for(group, first.set);
  for (RateStage& stage : rate_stages(kName, transformation_, params_, state_, true)) {
    if (!is_in_group(stage, group)) continue;
    // A stage that was set apart, by a label of its own, keeps its proportion to the first.
    RateChange& own = change_for(group, stage.set);
    own = own == before || before.to == 0 ? change : RateChange{own.from, own.to * change(1) / before(1)};
    stage.ledger->set_rate = stage.set;
  }
}

void OptimizerCore::take_rates(const OptimizerCore& other) {
  PendingRates(kName, saved_rates(kName, other.state_), state_).write();
}

Metadata OptimizerCore::save(FunctionRef<void(const std::string&, std::span<const char>)> store) const {
  Metadata metadata = save_labelled(state_, store);
  metadata.merge(saved_rates(kName, state_));
  return metadata;
}

std::vector<ChangedHyperparam> OptimizerCore::load(
    const Metadata& metadata, const std::map<std::string, std::span<const char>>& arrays) {
  const PendingRates rates(kName, metadata, state_);
  const auto group_rates = read_group_rates(metadata);
  std::vector<ChangedHyperparam> changed = load_labelled(state_, metadata, arrays);
  rates.write();
  for (const auto& [group, change] : group_rates)
    apply_group_rate(group, change, rate_stages(kName, transformation_, params_, state_, true));
  return changed;
}

void OptimizerCore::save_torch_state(const std::filesystem::path& path) const {
  optx::save_torch_state(path, transformation_, params_, state_);
}

void OptimizerCore::load_torch_state(const std::filesystem::path& path,
                                     const LoadTorchStateOptions& options) {
  InitContext context = context_of(params_);
  // A momentum that is kept after the rate is converted with the rate that was set.
  context.after_init = [rates = saved_rates(kName, state_)](const DefinitionPtr&, State& fresh, PathHash) {
    PendingRates(kName, rates, fresh).write();
  };
  State loaded = optx::load_torch_state(path, transformation_, with_context(params_, context), options);
  make_dormant(loaded, frozen_);
  state_ = std::move(loaded);
}

}  // namespace optx::detail
