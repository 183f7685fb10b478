// The training run behind the stored checkpoints. They were recorded from it, so it must never change.
#pragma once

#include <cmath>
#include <map>
#include <optx/optx.hpp>

namespace optx::test::release {

inline constexpr int kStepsBefore = 3;
inline constexpr int kStepsAfter = 4;

inline Tensor wave(const Shape& shape, DType dtype, double phase) {
  std::vector<double> values(shape.count());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(phase + 1.7 * static_cast<double>(i));
  return {Tensor(shape, values), dtype};
}

inline Tree first_params() {
  return {{"conv", Tree::list({wave({2, 1, 2}, DType::f64, 1)})},
          {"dense", {{"bias", wave({3}, DType::bf16, 2)}, {"kernel", wave({3, 4}, DType::f32, 3)}}},
          {"embedding", wave({4, 3}, DType::f32, 4)},
          {"seen", std::int32_t{7}}};
}

/// A convex bowl whose steepness differs from value to value.
inline double bowl(const TreeView& x, const TreeRef& grad) {
  double value = 0;
  grad.copy_from(map(x, [&](const std::string&, const TensorView& leaf) -> Tree {
    if (!is_float(leaf.dtype())) return absent;
    std::vector<double> slopes = leaf.to_vector();
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      const double offset = slopes[i] - std::cos(static_cast<double>(i));
      slopes[i] = offset * static_cast<double>(1 + i % 5) / 4;
      value += offset * slopes[i] / 2;
    }
    return Tensor(leaf.shape(), slopes);
  }));
  return value;
}

inline void train(const GradientTransformation& tx, Tree& params, State& state, int steps) {
  for (int step = 0; step < steps; ++step) {
    Tree grads = state_like(params);
    const double value = bowl(params, grads);
    tx.step(params, grads, state, {{"value", value}, {"grad", grads}, {"value_fn", ValueAndGrad(bowl)}});
  }
}

struct OwnMomentumState {
  std::int64_t count = 0;
  Tree velocity{};
  State inner{};
  OPTX_STATE(OwnMomentumState, count, velocity, inner)
};

inline Transformation<OwnMomentumState> own_momentum(const GradientTransformation& inner) {
  return {[=](const TreeView& params) {
            return OwnMomentumState{0, state_like(params), inner.init(params)};
          },
          [=](Updates& updates, OwnMomentumState& state) {
            const double weight = 1.0 / static_cast<double>(++state.count);
            updates.map([=](auto g, auto& velocity) { return velocity = 0.5 * velocity + weight * g; },
                        state.velocity);
            inner.apply(updates, state.inner);
          }};
}

/// The transformations that no recipe can describe, by the name of their checkpoint.
inline std::map<std::string, GradientTransformation> written_in_cpp() {
  const auto is_odd = [](std::int64_t step) { return step % 2 == 1; };
  const auto tunable = [](const Hyperparams& h) { return adam(h["rate"], {.b1 = h["b1"]}); };
  const auto norms = [](const TreeView& tree) {
    return map(tree, [](const std::string&, const TensorView& leaf) { return norm(leaf); });
  };
  return {{"conditionally_mask", conditionally_mask(adam(0.05), is_odd)},
          {"inject_hyperparams",
           inject_hyperparams(tunable, {{"rate", linear_schedule(0.1, 0, 9)}, {"b1", 0.5}})},
          {"own_state", own_momentum(adam(0.05))},
          {"snapshot", chain(snapshot("norms", norms), sgd(0.05))}};
}

/// The transformation of the checkpoint of this name and metadata.
inline GradientTransformation transformation_of(const std::string& name, const Metadata& metadata) {
  const auto recipe = metadata.find("recipe");
  return recipe != metadata.end() ? build_optimizer(parse_config(recipe->second)) : written_in_cpp().at(name);
}

}  // namespace optx::test::release
