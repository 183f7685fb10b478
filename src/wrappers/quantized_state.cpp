#include "optx/wrappers/quantized_state.hpp"

#include "compose/definition.hpp"
#include "support/fail.hpp"
#include "tree/init_context.hpp"

namespace optx {

using namespace detail;

namespace {

constexpr const char* kName = "quantized_state";

}  // namespace

Transformation<QuantizedState> quantized_state(const GradientTransformation& inner,
                                               const QuantizedStateOptions& options) {
  Arguments(kName).at_least("min_size", options.min_size, 0);
  const auto min_size = static_cast<std::size_t>(options.min_size);
  const auto visit_inner = [=](Updates& updates, QuantizedState& state, LinkVisitor visit) {
    InnerUpdates own(updates);
    // Lookahead may start a state afresh in mid-update.
    const QuantizingList quantizing{{state.mask.resolved, min_size}, scope_of(own).quantizing};
    scope_of(own).quantizing = &quantizing;
    scope_of(own).quantizing_seed = seed_for(options.key, state.count, kName);
    visit({}, definition_of(inner), own, erase(state.inner_state));
  };
  return Builder<QuantizedState>(kName)
      .effect(Effect::none)
      .contains(inner)
      .init([=](const TreeView& params) {
        QuantizedState state{.mask = options.mask.resolve(params, "quantized_state: mask")};
        const auto has_average = std::make_shared<bool>(false);
        InitContext context = context_of(params);
        context.quantizing.push_back({state.mask.resolved, min_size, has_average});
        state.inner_state = definition_of(inner)->init(with_context(params, std::move(context)));
        if (!*has_average) {
          fail(kName,
               "expected a transformation with a momentum or a second moment that can be narrowed, got {}, "
               "which has none",
               definition_of(inner)->traits.name);
        }
        return state;
      })
      .links(visit_inner)
      .notes([](Updates& updates, QuantizedState& state, NoteVisitor note) {
        note_unmatched(updates, state.mask);
        note(updates_where(updates, state.mask), {kName});
      })
      .update([=](Updates& updates, QuantizedState& state) {
        visit_inner(updates, state, RunLink());
        ++state.count;
      });
}

}  // namespace optx
