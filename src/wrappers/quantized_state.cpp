#include "optx/wrappers/quantized_state.hpp"

#include "compose/definition.hpp"
#include "support/fail.hpp"
#include "tree/surroundings.hpp"

namespace optx {

using namespace detail;

namespace {

constexpr const char* kName = "quantized_state";

/// While it lives, new averages are quantized. A step needs that too, since lookahead may start a state
/// afresh.
class Within {
 public:
  Within(const QuantizedStateOptions& options, const QuantizedState& state)
      : own_{state.mask.resolved.get(), static_cast<std::size_t>(options.min_size),
             surroundings().quantizing} {
    surroundings().quantizing = &own_;
    surroundings().quantizing_seed = seed_for(options.key, state.count, kName);
  }

  bool has_average() const { return own_.has_average; }

 private:
  Surrounded surrounded_;
  Quantizing own_;
};

}  // namespace

Transformation<QuantizedState> quantized_state(const GradientTransformation& inner,
                                               const QuantizedStateOptions& options) {
  Arguments(kName).at_least("min_size", options.min_size, 0);
  const auto visit_inner = [=](Updates& updates, QuantizedState& state, LinkVisitor visit) {
    const Within within(options, state);
    InnerUpdates own(updates);
    scope_of(own).quantizing_seed = surroundings().quantizing_seed;
    visit({}, definition_of(inner), own, erase(state.inner_state));
  };
  return Builder<QuantizedState>(kName)
      .effect(Effect::none)
      .contains(inner)
      .init([=](const TreeView& params) {
        QuantizedState state{.mask = options.mask.resolve(params, "quantized_state: mask")};
        const Within within(options, state);
        state.inner_state = definition_of(inner)->init(params);
        if (!within.has_average()) {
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
