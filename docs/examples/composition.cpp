// The code of composition.md.
#include <cassert>
#include <optx/optx.hpp>

int main() {
  optx::Tree params{{"backbone", {{"embed", 1.0F}, {"block", 1.0F}}}, {"head", 1.0F}};
  const optx::Tree grads = params;

  auto frozen = optx::selective_transform(optx::adam(1e-3), optx::select({.include = {"^backbone"}}));
  auto old_state = frozen.init(params);
  frozen.step(params, grads, old_state);
  assert(params["backbone"] == grads["backbone"] && params["head"] != grads["head"]);

  optx::GradientTransformation all = optx::multi_transform(
      {{"slow", optx::adam(1e-5)}, {"fast", optx::adam(1e-3)}}, {{"backbone", "slow"}, {"head", "fast"}});
  optx::State state = all.init(params);
  optx::CarryReport report = optx::carry_state(old_state, state);
  std::int64_t count = state["fast"].find<optx::ScaleByAdamState>().count;
  assert(count == 1 && report.dropped.empty());

  auto guarded = optx::apply_if_finite(
      optx::multi_steps(optx::chain(optx::adamw(1e-3), optx::params_ema(0.999)), 4), 10);
  auto guarded_state = guarded.init(params);
  for (int i = 0; i < 8; ++i) guarded.step(params, grads, guarded_state);
  const optx::Tree trained = params;
  {
    optx::SwapInAverages averaged(params, guarded_state);
    // Evaluate here. The trained weights come back at the closing brace.
    assert(params != trained);
  }
  assert(params == trained);

  auto tunable = optx::inject_hyperparams(
      [](const optx::Hyperparams& h) { return optx::sgd(h["learning_rate"], {.momentum = h["momentum"]}); },
      {{"learning_rate", 0.1}, {"momentum", optx::linear_schedule(0.5, 0.9, 100)}});
  auto tunable_state = tunable.init(params);
  tunable_state.hyperparams["learning_rate"] = 0;
  tunable.step(params, grads, tunable_state);
  assert(params == trained);
}
