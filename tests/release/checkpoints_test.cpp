// The checkpoints of format 1 and the recipe files open, and their runs go on as they did. See README.md.
#include "runs.hpp"
#include "simd/isa.hpp"
#include "stored.hpp"
#include "support/folder.hpp"

namespace optx::test::release {
namespace {

struct Resumed {
  explicit Resumed(const fs::path& file)
      : tx(transformation_of(file.stem().string(), load_metadata(file))),
        params(zeros_like(first_params())),
        state(tx.init(params)),
        recorded(restore_checkpoint(file, params, state).extra) {}

  GradientTransformation tx;
  Tree params;
  State state;
  Tree recorded;
};

/// With other draws for its bf16 moments, each step of 0.05 may differ by their spacing.
void settle_other_draws(Tree& actual, const Tree& expected) {
  CHECK(allclose(actual, expected, 0, kStepsAfter * 0.05 * 0x1p-6));
  actual = expected;
}

TEST_CASE("every checkpoint of format 1 opens and continues as it did") {
  const Folder folder;
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(kFolder / "checkpoints")) {
    const std::string name = entry.path().stem().string();
    CAPTURE(name);
    ++count;
    Resumed run(entry.path());
    const fs::path again = folder.path() / entry.path().filename();
    save_checkpoint(again, run.params, run.state, {.metadata = load_metadata(entry.path())});
    CHECK(Resumed(again).state == run.state);

    if (name.ends_with("adan") || name.ends_with("rprop") || is_corrected(name)) continue;
    train(run.tx, run.params, run.state, kStepsAfter);
    if (name == "adam_half") {
      settle_other_draws(run.params["conv"], run.recorded["params"]["conv"]);
      // The draws depend on the width of a vector, in the release too, and it was recorded with AVX2.
      if (detail::active_isa() != detail::Isa::avx2) settle_other_draws(run.params, run.recorded["params"]);
    }
    check_close(run.params, run.recorded["params"]);
    if (run.recorded.contains("average"))
      check_close(run.state.find<ParamsEmaState>().ema, run.recorded["average"]);
  }
  CHECK(count == 118);
}

TEST_CASE("the checkpoints of Adan and Rprop continue by their papers' formulas") {
  const std::string name = GENERATE("adan", "scale_by_adan", "rprop", "scale_by_rprop");
  Resumed run(kFolder / "checkpoints" / (name + ".safetensors"));
  const auto value = [](const Tree& tree) { return tree["conv"][0].tensor().to_vector()[1]; };
  Tree grads = state_like(run.params);
  bowl(run.params, grads);
  const double g = value(grads);
  double direction = 0;
  if (name.ends_with("adan")) {
    const auto& old = run.state.find<ScaleByAdanState>();
    const double change = g - value(old.g);
    const double m = (0.98 * value(old.m) + 0.02 * g) / (1 - std::pow(0.98, 4));
    const double v = (0.92 * value(old.v) + 0.08 * change) / (1 - std::pow(0.92, 4));
    const double n = (0.99 * value(old.n) + 0.01 * std::pow(g + 0.92 * change, 2)) / (1 - std::pow(0.99, 4));
    direction = (m + 0.92 * v) / (std::sqrt(n + (name == "adan" ? 1e-8 : 0)) + 1e-8);
  } else {
    const auto& old = run.state.find<ScaleByRpropState>();
    REQUIRE(g * value(old.prev_updates) > 0);
    direction = std::copysign(1.2 * value(old.step_sizes), g);
  }
  const double factor = name == "adan" ? -0.05 : name == "rprop" ? -1 : 1;
  CHECK(value(run.tx.update(grads, run.state, run.params).first) == Approx(factor * direction).epsilon(1e-6));
}

TEST_CASE("the recipe files of the release build optimizers that descend") {
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(kFolder / "recipes")) {
    CAPTURE(entry.path().filename().string());
    ++count;
    const GradientTransformation tx = build_optimizer(load_config(entry.path()));
    Tree params = cast(first_params(), DType::f64);
    Tree grads = state_like(params);
    State state = tx.init(params);
    const double first = bowl(params, grads);
    train(tx, params, state, 20);
    CHECK(bowl(params, grads) < first);
  }
  CHECK(count == 5);
}

}  // namespace
}  // namespace optx::test::release
