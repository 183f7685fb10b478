#include "optx/transforms/weight_decay.hpp"

#include "engine/record/definition.hpp"
#include "support/fail.hpp"

namespace optx {

Transformation<AddDecayedWeightsState> add_decayed_weights(const ScalarOrSchedule& weight_decay,
                                                           const AddDecayedWeightsOptions& options) {
  detail::Arguments("add_decayed_weights")
      .schedule("weight_decay", weight_decay)
      .non_negative("weight_decay", weight_decay.constant().value_or(0));
  using S = AddDecayedWeightsState;
  return detail::Builder<S>("add_decayed_weights")
      .effect(detail::Effect::trims)
      .needs_params()
      .init([mask = options.mask](const TreeView& params) {
        return S{.mask = mask.resolve(params, "add_decayed_weights: mask")};
      })
      .check([=](Updates& updates, S& state) {
        detail::check_values(updates.scope(), state.mask.resolved.get());
        detail::value_at(updates, "weight_decay", weight_decay, state.count);
      })
      .notes([=](Updates& updates, S& state, detail::NoteVisitor note) {
        detail::note_unmatched(updates, state.mask);
        const std::optional<double> constant = weight_decay.constant();
        if (constant == 0.0) return;
        note(detail::updates_where(updates, state.mask),
             {"add_decayed_weights", constant ? fmt::format("{}", *constant) : "scheduled"});
      })
      .update([=](Updates& updates, S& state) {
        const double rate = detail::value_at(updates, "weight_decay", weight_decay, state.count);
        ++state.count;
        if (rate != 0)
          map_rule(detail::updates_where(updates, state.mask), detail::AddScaledRule{.factor = rate},
                   parameters);
      });
}

}  // namespace optx
