// LAMB and a guard, from the public API alone. They give the bits of the built-in ones.
#include <cassert>
#include <cmath>
#include <optx/optx.hpp>

namespace {

// Scales each leaf by the norm of its parameter over the norm of its update.
optx::Transformation<optx::EmptyState> my_trust_ratio() {
  const auto ratio = [](const optx::LeafSums& leaf) {
    return leaf.norm(0) == 0 || leaf.norm(1) == 0 ? 1 : leaf.norm(0) / leaf.norm(1);
  };
  return {[](const optx::TreeView&) { return optx::EmptyState{}; },
          [ratio](optx::Updates& updates, optx::EmptyState&) {
            updates.scale_by_leaf_sums({squares_of(optx::parameters), squares_of(optx::the_update)}, ratio);
          },
          {.name = "my_trust_ratio", .needs_params = true}};
}

optx::GradientTransformation my_lamb(double rate, double weight_decay) {
  return optx::chain(optx::scale_by_adam({.eps = 1e-6}), optx::add_decayed_weights(weight_decay),
                     my_trust_ratio(), optx::scale_by_learning_rate(rate));
}

struct GuardState {
  std::int64_t skipped = 0;
  optx::State inner;
  OPTX_STATE(GuardState, skipped, inner)
};

// Skips steps whose gradient is not finite, and refuses to go on after `limit` of them.
optx::Transformation<GuardState> my_guard(const optx::GradientTransformation& inner, std::int64_t limit) {
  const auto init = [inner](const optx::TreeView& params) { return GuardState{0, inner.init(params)}; };
  const auto update = [inner](optx::Updates& updates, GuardState& state) {
    const bool finite = updates.sums({squares_of(optx::the_update)})[0] < INFINITY;  // A NaN is not.
    if (finite) return inner.apply(updates, state.inner);
    ++state.skipped;
    inner.skip(updates, state.inner);
  };
  const auto check = [limit](const optx::Updates&, const GuardState& state) {
    if (state.skipped >= limit) throw optx::Error("my_guard: too many steps were not finite");
  };
  return optx::Transformation<GuardState>(init, update, {.name = "my_guard"})
      .with_inner(inner, &GuardState::inner)
      .with_check(check);
}

struct DropState {
  std::int64_t count = 0;
  OPTX_STATE(DropState, count)
};

// Zeroes each value of the update with the given chance.
optx::Transformation<DropState> drop_updates(double chance, std::int64_t key) {
  const auto rule = [chance](auto update, auto rng) { return where(rng < chance, 0.0, update); };
  return {[](const optx::TreeView&) { return DropState{}; },
          [=](optx::Updates& updates, DropState& state) {
            updates.map(rule, optx::Noise{optx::Noise::Distribution::uniform, key, state.count++});
          },
          {.name = "drop_updates"}};
}

}  // namespace

int main() {
  const optx::GradientTransformation mine = my_guard(my_lamb(0.1, 0.01), 2);
  const optx::GradientTransformation built_in =
      optx::apply_if_finite(optx::lamb(0.1, {.weight_decay = 0.01}), 2);
  optx::Tree params{{"w", xt::xarray<float>{{1, -2}, {3, 4}}}, {"b", xt::xarray<float>{0, 0}}};
  optx::Tree expected = params;
  optx::State state = mine.init(params);
  optx::State expected_state = built_in.init(expected);
  const optx::Tree grads{{"w", xt::xarray<float>{{0.5, 1}, {-3, 2}}}, {"b", xt::xarray<float>{1, -1}}};

  const optx::StepCost cost = optx::explain(mine, params, grads, state);
  assert(cost.passes == 3);
  assert(cost.bytes_moved == optx::explain(built_in, expected, grads, expected_state).bytes_moved);

  for (const float first : {0.5F, 2.0F, NAN, -1.0F, INFINITY}) {
    optx::Tree next = grads;
    next["w"].tensor().values<float>()[0] = first;
    mine.step(params, next, state);
    built_in.step(expected, next, expected_state);
    assert(params == expected);
  }
  try {
    mine.step(params, grads, state);
    return 1;
  } catch (const optx::Error&) {
    assert(params == expected);
  }

  const optx::Tree ones = optx::Tensor::full(optx::DType::f32, {10'000}, 1);
  const optx::Tree kept = drop_updates(0.25, 7).update(ones, {}).first;
  assert(std::abs(optx::dot(kept, ones) - 7500) < 200);
}
