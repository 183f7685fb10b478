// Defaults and small mistakes that would otherwise give a wrong run without a word.
#include <cmath>

#include "support/folder.hpp"
#include "support/run.hpp"
#include "support/transformations.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;

double after(const Tx& tx, double start, int steps = 1) {
  return SteadyRun(tx, {{"w", start}}).step(steps)["w"];
}

TEST_CASE("adadelta and adafactor take their papers' rates, unless a later link is one") {
  CHECK(after(adadelta(), 0) == Approx(-std::sqrt(1e-6 / (0.1 + 1e-6))));
  CHECK(after(chain(adadelta(), clip(1), layerwise_decay({"w"}, 0.5)), 0) == Approx(after(adadelta(0.5), 0)));
  CHECK(after(chain(adadelta(), scale(-0.5)), 0, 3) == after(adadelta(0.5), 0, 3));
  CHECK(after(chain(adadelta(), scale_by_learning_rate(ramp())), 0, 3) == after(adadelta(ramp()), 0, 3));

  CHECK(after(adafactor(), 1) == Approx(0.99));
  CHECK(after(apply_if_finite(chain(adafactor(), params_ema(0.5), clip(1)), 1), 1) == Approx(0.99));
  CHECK(after(chain(adafactor(), scale(0.5)), 1, 3) == after(adafactor(0.5), 1, 3));
  CHECK(after(chain(adafactor(), scale_by_schedule(ramp())), 1, 3) == Approx(after(adafactor(ramp()), 1, 3)));
  SteadyRun late = SteadyRun(adafactor({}, {.multiply_by_parameter_scale = false}), {{"w", 1.0}}).step();
  late.state.find<FactoredState>().count = 39'999;
  CHECK(late.next_move("w") == Approx(-0.005));
}

TEST_CASE("a warm-up of no steps starts at the peak") {
  CHECK(after(sgd(warmup_constant_schedule(0, 0.25, 0)), 0, 4) == -1);
}

TEST_CASE("momo's decay divides its step too") {
  for (const Tx& tx : {Tx(momo(1, {.weight_decay = 1.0})), Tx(momo_adam(1, {.eps = 0, .weight_decay = 1.0}))})
    check_values(train(tx, 3.0, {1.0}, {{"value", 100.0}}), {(3.0 - 1) / (1 + 1)});
}

TEST_CASE("schedule-free weighs a step by the rate that it used") {
  const Schedule rate = [](std::int64_t step) { return static_cast<double>(step); };
  const SteadyRun run = SteadyRun(schedule_free_sgd(rate), {{"w", 0.0}}).step(3);
  // The iterates are 0, -1 and -3, with the weights 0, 1 and 4.
  check_values(schedule_free_eval_params(run.state, run.params), {-13.0 / 5});
}

TEST_CASE("no optimizer throws a new row far") {
  const auto with_rows = [](Tree tree, std::size_t rows) {
    tree["embedding"] = grow(tree["embedding"].tensor(), rows, {.fill = 0.5});
    return tree;
  };
  std::vector<Subject> subjects = all_transformations();
  subjects.push_back({"acprop's defaults", "", [] { return acprop(0.05); }});
  for (const Subject& subject : subjects) {
    CAPTURE(subject.name);
    SteadyRun old(subject.build(), sample_tree(0));
    for (int step = 0; step < 4; ++step) {
      const Tree grads = sample_tree(step + 1);
      old.tx.step(old.params, grads, old.state, sample_extra_args(old.params, grads, step));
    }
    SteadyRun run(old.tx, with_rows(old.params, 48));
    carry_state(old.state, run.state, {.rows = {{.pattern = "embedding", .grows = true}}});
    const Tree grads = with_rows(sample_tree(9), 48);
    const Tree update =
        run.tx.update(grads, run.state, run.params, sample_extra_args(run.params, grads, 4)).first;
    CHECK(norm(remap(update["embedding"].tensor(), {47})) <=
          10 * norm(remap(update["embedding"].tensor(), {0, 1, 2, 3})));
  }
}

TEST_CASE("acprop's first step on a row that has had only zero gradients is the rate") {
  SteadyRun run(acprop(1e-3), {{"w", vec({0})}});
  CHECK(run.step(50, 0).next_move("w") == Approx(-1e-3));
}

TEST_CASE("a second moment that is asked for in f16 keeps small squares, and older files' f16 is read") {
  SteadyRun run(adam(1e-3, {.nu_dtype = DType::f16}), {{"w", vec({0})}});
  CHECK(run.step(100, 1e-4)["w"] == Approx(-0.1).margin(0.01));

  const Folder folder;
  State old = run.state;
  old.find<ScaleByAdamState>().nu = {{"w", vec({0.25}, DType::f16)}};
  save_checkpoint(folder.path() / "run", run.params, old);
  restore_checkpoint(folder.path() / "run", run.params, run.state);
  CHECK(run.state.find<ScaleByAdamState>().nu == Tree{{"w", vec({0.25}, DType::bf16)}});
}

TEST_CASE("a half-typed accumulator neither overflows nor stalls") {
  const auto [dtype, gradient, calls] =
      GENERATE(std::tuple(DType::f16, 30000.0, 4), std::tuple(DType::bf16, 1.0, 1000));
  for (const bool takes_mean : {true, false}) {
    SteadyRun run(multi_steps(sgd(1), calls, {.use_grad_mean = takes_mean, .accumulator_dtype = dtype}),
                  {{"w", vec({0})}});
    CHECK(run.step(calls, gradient)["w"] == Approx(-gradient * (takes_mean ? 1 : calls)));
  }
}

TEST_CASE("a half-typed accumulator takes the mean over absent and row-sparse gradients") {
  const Tree start = array({3, 1}, {0, 0, 0}), dense = array({3, 1}, {6, 12, 24});
  const Tree row = rows_of({1}, array({1, 1}, {48}), 3);
  const Tx tx = multi_steps(sgd(1), 5, {.accumulator_dtype = DType::f16});
  check_values(train(tx, start, {dense, absent, row, dense, row}), {-12.0 / 5, -120.0 / 5, -48.0 / 5});
  check_values(train(tx, start, {row, row, absent, absent, absent}), {0, -96.0 / 5, 0});
}

TEST_CASE("an infinite parameter stays as it is") {
  const DType dtype = GENERATE(DType::bf16, DType::f16, DType::f32);
  for (const Tx& tx :
       std::vector<Tx>{stochastic_rounding(sgd(0.125)), master_weights(sgd(0.125)), adamw(0.125),
                       master_weights(adamw(0.125), {.extra_bits = 8}), lookahead(sgd(0.125), 2, 0.5),
                       schedule_free_sgd(0.125), sam(sgd(0.125), sgd(0.125))}) {
    const Values values = flat(train(tx, vec({-HUGE_VAL, 1}, dtype), {vec({1, 1}), vec({1, 1})}));
    CHECK((values[0] == -INFINITY && values[1] < 1));
  }
}

TEST_CASE("a step that would add a gradient to its parameter is refused") {
  const Mask w = select({.include = {"w"}}), bias = select({.include = {"bias"}});
  for (const Tx& tx :
       std::vector<Tx>{masked(adam(0.1), w), chain(clip(1), masked(adafactor(), w), scale(0.5)),
                       multi_transform({{0, sgd(1)}, {1, identity()}}, {{"w", 0}, {"bias", 1}})}) {
    SteadyRun run(tx, zeros({"w", "bias"}));
    CHECK_REFUSED(run.step(), "'bias'", "selective_transform");
    CHECK((run.params == zeros({"w", "bias"}) && run.state == tx.init(run.params)));
    CHECK(run.step_without("bias")["w"] < 0);
  }
  for (const Tx& tx : std::vector<Tx>{
           chain(masked(scale_by_adam(), w), sgd(1)), chain(masked(adam(1), w), masked(sgd(1), bias)),
           chain(masked(adam(1), w), freeze(bias)), chain(masked(scale(-1), w), sgd(1)),
           chain(masked(scale(-1), w), scale_by_schedule([](std::int64_t) { return -1.0; }))})
    CHECK(SteadyRun(tx, zeros({"w", "bias"})).step()["bias"] <= 0);
}

TEST_CASE("a float gradient for an integer parameter is refused") {
  SteadyRun run(sgd(1), {{"bias", 0.0}, {"w", 1}});
  CHECK_REFUSED(run.tx.step(run.params, Tree{{"bias", 1.0}, {"w", 1.0}}, run.state), "'w'", "i32", "absent");
  CHECK(run["bias"] == 0);
  run.tx.step(run.params, run.params, run.state);
}

TEST_CASE("an absurd number of threads is capped") {
  const ThreadCount threads(100'000);
  CHECK(num_threads() == 256);
  CHECK(SteadyRun(sgd(1), {{"w", Tensor::zeros(DType::f32, {1 << 20})}}).step()["w"] == -1);
}

}  // namespace
}  // namespace optx::test
