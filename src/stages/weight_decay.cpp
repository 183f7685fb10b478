#include "optx/transforms/weight_decay.hpp"

#include "compose/common.hpp"
#include "compose/definition.hpp"
#include "stages/rules.hpp"

namespace optx {

using namespace detail;

namespace {

template <class Rule>
Transformation<AddDecayedWeightsState> decay_stage(const std::string& name,
                                                   const ScalarOrSchedule& weight_decay, const Mask& mask) {
  require_rate(Arguments(name), "weight_decay", weight_decay);
  using S = AddDecayedWeightsState;
  return Builder<S>(name)
      .effect(Effect::trims)
      .facts({.ignores_count = weight_decay.constant().has_value()})
      .needs_params()
      .init([=](const TreeView& params) { return S{.mask = mask.resolve(params, name + ": mask")}; })
      .check([=](Updates& updates, S& state) {
        check_values(scope_of(updates), state.mask.resolved.get());
        value_at(updates, "weight_decay", weight_decay, state.count);
      })
      .notes([=](Updates& updates, S& state, NoteVisitor note) {
        note_unmatched(updates, state.mask);
        if (weight_decay.constant() != 0.0)
          note(updates_where(updates, state.mask), {name, describe_decay(weight_decay)});
      })
      .update([=](Updates& updates, S& state) {
        const double rate = value_at(updates, "weight_decay", weight_decay, state.count);
        ++state.count;
        if (rate != 0) map_rule(updates_where(updates, state.mask), Rule{.factor = rate}, parameters);
      });
}

}  // namespace

Transformation<AddDecayedWeightsState> add_decayed_weights(const ScalarOrSchedule& weight_decay,
                                                           const AddDecayedWeightsOptions& options) {
  return decay_stage<AddScaledRule>("add_decayed_weights", weight_decay, options.mask);
}

Transformation<AddDecayedWeightsState> add_cautious_weight_decay(const ScalarOrSchedule& weight_decay,
                                                                 const AddDecayedWeightsOptions& options) {
  return decay_stage<CautiousDecayRule>("add_cautious_weight_decay", weight_decay, options.mask);
}

}  // namespace optx
