#include "optx/wrappers/precision.hpp"

#include <algorithm>

#include "engine/definition.hpp"
#include "engine/masters.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "support/fail.hpp"
#include "transforms/rules/wrappers.hpp"

namespace optx {

using namespace detail;

namespace {

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

InnerUpdates half_leaves(const Updates& updates) {
  return {updates, [](const Leaf& leaf) { return is_half(leaf.dtype); }};
}

/// While it lives, these half-typed leaves are of f32, with their master weights for parameters.
class MastersInPlace {
 public:
  MastersInPlace(const Scope& scope, Column masters)
      : leaves_(scope.leaves), before_(scope.plan.arena.array<Before>(masters.size())) {
    for (std::size_t i = 0; i < masters.size(); ++i) {
      Leaf& leaf = *leaves_[i];
      before_[i] = {leaf.param, leaf.stored, leaf.dtype};
      if (leaf.stored == nullptr) leaf.stored = leaf.param;
      leaf.param = masters[i];
      leaf.dtype = DType::f32;
      leaf.refreshes_master = false;
    }
  }
  MastersInPlace(const MastersInPlace&) = delete;

  ~MastersInPlace() {
    for (std::size_t i = 0; i < before_.size(); ++i) {
      leaves_[i]->dtype = before_[i].dtype;
      if (stays_) continue;
      leaves_[i]->param = before_[i].param;
      leaves_[i]->stored = before_[i].stored;
    }
  }

  /// Later stages see the master weights too.
  void leave_in_place() { stays_ = true; }

 private:
  struct Before {
    const TensorView* param;
    const TensorView* stored;
    DType dtype;
  };

  std::span<Leaf* const> leaves_;
  std::span<Before> before_;
  bool stays_ = false;
};

// For a rule that changes nothing where the update is zero, and so can leave sparse updates on their rows.
template <class Rule>
void append_where_moving(const Scope& scope, Leaf& leaf, const Rule* rule,
                         std::initializer_list<const TensorView*> operands) {
  if (leaf.absent || leaf.zero) return;
  const Column kept = scope.plan.arena.array<const TensorView*>(operands.size());
  std::copy(operands.begin(), operands.end(), kept.begin());
  append_to_leaf(scope, leaf, builtin_kernels<Rule>(), rule, kept.data());
}

/// Adds the updates to the master weights, and gives the leaves their own parameters back.
void update_masters(const Scope& scope, Column masters) {
  for (std::size_t i = 0; i < masters.size(); ++i) {
    Leaf& leaf = *scope.leaves[i];
    if (leaf.param != masters[i]) continue;  // A later master_weights has taken over.
    leaf.param = std::exchange(leaf.stored, nullptr);
    const MasterWeightRule rule{{}, refresh_rule(leaf.param->dtype()), !leaf.refreshes_master};
    append_where_moving(scope, leaf, scope.plan.arena.make(rule), {leaf.param, masters[i]});
  }
}

void round_at_random(Updates& updates) {
  const Scope& scope = updates.scope();
  for (Leaf* leaf : scope.leaves)
    append_where_moving(scope, *leaf, scope.plan.arena.make(RoundRule{{}, leaf->dtype}), {leaf->param});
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
  return Stage<MasterWeightsState>("master_weights")
      .contains(inner)
      .links([=](Updates& updates, MasterWeightsState& state, LinkVisitor visit) {
        const InnerUpdates halves = half_leaves(updates);
        const MastersInPlace wide(halves.scope(), bind_mirror(halves.scope(), state.master, "master"));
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
        for (const TensorView* copy : bind_mirror(halves.scope(), state.master, "master")) {
          if (copy->dtype() != DType::f32)
            fail(updates.scope().where(), "expected master weights of f32, got {}", to_string(copy->dtype()));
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
  return Stage<StochasticRoundingState>("stochastic_rounding")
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
  return Stage<S>("dynamic_loss_scale")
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
