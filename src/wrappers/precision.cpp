#include "optx/wrappers/precision.hpp"

#include <algorithm>

#include "engine/record/definition.hpp"
#include "engine/record/masters.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "support/fail.hpp"

namespace optx {

using namespace detail;

namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

InnerUpdates half_leaves(const Updates& updates) {
  return {updates, [](const Leaf& leaf) { return is_half(leaf.dtype()); }};
}

// Nothing changes where the update is zero, so a sparse one stays on its rows.
void round_at_random(Updates& updates) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto moves = [=](const Leaf& leaf) { return leaf.has_values() && leaf.dtype() == dtype; };
    map_rule(on_own_rows(updates, moves), RoundRule{.dtype = dtype}, parameters);
  }
}

TreeView with_masters(const TreeView& params, const Tree& master) {
  const std::vector<NamedLeaf> copies = leaves(master);
  auto copy = copies.begin();
  return view_leaves(Node(params), [&](const Path&, const Node& param) {
    const TreeView& own = (copy++)->leaf;
    if (own.kind() == TreeKind::absent) return param.view_within(params);
    TensorView wide = own.tensor();
    wide.set_layout(std::get<TensorView>(param.content()).layout());
    return TreeView(wide);
  });
}

}  // namespace

Transformation<MasterWeightsState> master_weights(const GradientTransformation& inner) {
  return Builder<MasterWeightsState>("master_weights")
      .contains(inner)
      .links([=](Updates& updates, MasterWeightsState& state, LinkVisitor visit) {
        const InnerUpdates halves = half_leaves(updates);
        const MastersInPlace wide(halves.scope(), bind_mirror(halves.scope(), state.master));
        visit({}, inner.definition(), updates, erase(state.inner_state));
      })
      .needs_params()
      .defers(Defers::half_leaves)
      .init([=](const TreeView& params) {
        Tree master = map(params, [](const std::string&, const TensorView& param) {
          return is_half(param.dtype()) ? Tree(Tensor(param, DType::f32)) : Tree(absent);
        });
        State inner_state = inner.definition()->init(with_masters(params, master));
        return MasterWeightsState{std::move(inner_state), std::move(master)};
      })
      .check([](Updates& updates, MasterWeightsState& state) {
        const InnerUpdates halves = half_leaves(updates);
        const Column masters = bind_mirror(halves.scope(), state.master, "master");
        for (const Leaf* leaf : halves.scope().leaves) {
          if (masters[*leaf]->dtype() != DType::f32)
            fail(updates.scope().where(), "expected master weights of f32, got {}",
                 to_string(masters[*leaf]->dtype()));
        }
      })
      .update([=](Updates& updates, MasterWeightsState& state) {
        InnerUpdates halves = half_leaves(updates);
        const Column masters = bind_mirror(halves.scope(), state.master);
        MastersInPlace wide(halves.scope(), masters);
        run(inner, updates, state.inner_state);
        wide.leave_in_place();
        halves.when_final([masters](Updates& final) { update_masters(final.scope(), masters); });
      });
}

Transformation<StochasticRoundingState> stochastic_rounding(const GradientTransformation& inner,
                                                            const StochasticRoundingOptions& options) {
  return Builder<StochasticRoundingState>("stochastic_rounding")
      .wraps(inner)
      .needs_params()
      .defers(Defers::half_leaves)
      .init([=](const TreeView& params) {
        return StochasticRoundingState{0, inner.definition()->init(params)};
      })
      .update([=](Updates& updates, StochasticRoundingState& state) {
        run(inner, updates, state.inner_state);
        SeededUpdates(half_leaves(updates), options.key, state.count++, "stochastic_rounding")
            .when_final(&round_at_random);
      });
}

Transformation<DynamicLossScaleState> dynamic_loss_scale(const GradientTransformation& inner,
                                                         const DynamicLossScaleOptions& options) {
  using S = DynamicLossScaleState;
  Arguments("dynamic_loss_scale")
      .positive("min_scale", options.min_scale)
      .positive("max_scale", options.max_scale)
      .require(options.initial_scale >= options.min_scale && options.initial_scale <= options.max_scale,
               "initial_scale", "in [min_scale, max_scale]", options.initial_scale)
      .at_least("growth_interval", options.growth_interval, 1)
      .finite("growth_factor", options.growth_factor)
      .require(options.growth_factor >= 1, "growth_factor", "at least 1", options.growth_factor)
      .positive("backoff_factor", options.backoff_factor)
      .fraction("backoff_factor", options.backoff_factor);
  return Builder<S>("dynamic_loss_scale")
      .wraps(inner)
      .init([=](const TreeView& params) {
        return S{.scale = options.initial_scale, .inner_state = inner.definition()->init(params)};
      })
      .check([](Updates& updates, S& state) {
        if (!std::isnormal(state.scale) || state.scale < 0)
          fail(updates.scope().where(), "expected a finite scale above 0 in the state, got {}", state.scale);
        require_count(updates, "finite_steps", state.finite_steps);
        require_count(updates, "total_notfinite", state.total_notfinite);
      })
      .update([=, not_finite = skip_not_finite()](Updates& updates, S& state) {
        updates.scale(1 / state.scale);
        state.last_finite = !not_finite(updates, 0);
        if (!state.last_finite) {
          state.scale = std::max(state.scale * options.backoff_factor, options.min_scale);
          state.finite_steps = 0;
          ++state.total_notfinite;
          return updates.set_to_zero();
        }
        if (++state.finite_steps >= options.growth_interval) {
          state.scale = std::min(state.scale * options.growth_factor, options.max_scale);
          state.finite_steps = 0;
        }
        run(inner, updates, state.inner_state);
      });
}

}  // namespace optx
