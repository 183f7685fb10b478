#include "compose/rates.hpp"

#include <algorithm>

#include "optx/transforms/scale.hpp"
#include "tree/surroundings.hpp"

namespace optx::detail {

std::vector<RateStage> rate_stages(std::string_view function, const GradientTransformation& tx,
                                   const TreeView& params, const StateView& state) {
  OpenPlan plan(function, params, &params);
  std::vector<RateStage> stages;
  const auto note = [&](const Definition& stage, Updates& seen, ErasedState own) {
    stage.state_type != nullptr ? require_state_type(stage, seen, own) : stage.check(seen, own);
    if (!stage.rate || surroundings().hides_rates) return;
    const Scope& scope = scope_of(seen);
    const double rate = value_at(seen, "learning_rate", stage.rate->schedule, stage.rate->step(own));
    RateStage found{
        {}, {}, scope.fingerprint, rate, stage.rate->schedule.constant().has_value(), stage.rate->can_change};
    for (const Leaf* leaf : scope.leaves) found.leaves.push_back(leaf->path);
    for (const Link* link = scope.link; link != nullptr; link = link->parent) {
      if (!link->label.empty()) found.labels.emplace_back(link->label);
      found.is_constant = found.is_constant && link->name != "inject_hyperparams";
    }
    stages.push_back(std::move(found));
  };
  walk(require_defined(definition_of(tx), function, "transformation"), plan.updates(), erased_state(state),
       note);
  std::stable_partition(stages.begin(), stages.end(),
                        [](const RateStage& stage) { return !stage.leaves.empty(); });
  return stages;
}

double changed_rate(PathHash fingerprint, double rate) {
  const RateChanges* changes = surroundings().rate_changes;
  if (changes == nullptr || surroundings().hides_rates) return rate;
  const auto own = changes->of_groups.find(fingerprint);
  return changes->all(own != changes->of_groups.end() ? own->second(rate) : rate);
}

double rate_at(const Updates& updates, const ScalarOrSchedule& learning_rate, std::int64_t step) {
  return changed_rate(scope_of(updates).fingerprint, value_at(updates, "learning_rate", learning_rate, step));
}

GradientTransformation scale_by_fixed_rate(const ScalarOrSchedule& learning_rate) {
  Definition fixed = *definition_of(scale_by_learning_rate(learning_rate));
  fixed.rate->can_change = false;
  return GradientTransformation(std::make_shared<const Definition>(std::move(fixed)));
}

}  // namespace optx::detail
