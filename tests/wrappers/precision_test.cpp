#include "optx/wrappers/precision.hpp"

#include <cmath>
#include <numeric>

#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/transforms/momentum.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

double mean(const TreeView& tree) {
  const Values values = flat(tree);
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

Tree filled(DType dtype, std::size_t size, double value) { return Tensor::full(dtype, {size}, value); }

TEST_CASE("epsilon is not lost in f16") {
  const Tree grads = vec({0, 0x1p-10, 0.5}, DType::f16);
  const auto tx = adam(0.125);
  check_values(tx.update(grads, tx.init(grads)).first, {0, -0.125, -0.125}, 2e-6);
}

TEST_CASE("vector body and tail agree") {
  check_values(train(sgd(0.5), filled(DType::bf16, 67, 1), {filled(DType::bf16, 67, 1)}), Values(67, 0.5), 0);
}

TEST_CASE("the second moment of a bf16 leaf decays, in f32 and in bf16") {
  const Tree zeros = filled(DType::bf16, 4096, 0);
  const auto decayed = [&](const ScaleByAdamOptions& options) {
    const auto tx = scale_by_adam(options);
    ScaleByAdamState state = tx.init(zeros);
    state.nu = state_like(zeros, 1, options.nu_dtype);
    for (int i = 0; i < 1000; ++i) state = tx.update(zeros, std::move(state)).second;
    return state;
  };
  const ScaleByAdamState wide = decayed({});
  const ScaleByAdamState narrow = decayed({.mu_dtype = DType::bf16, .nu_dtype = DType::bf16});
  CHECK(mean(wide.nu) == Approx(0.3677).margin(5e-5));
  CHECK(mean(narrow.nu) == Approx(0.3677).margin(2e-3));
  CHECK(state_bytes(narrow) - 8 == (state_bytes(wide) - 8) / 2);
}

TEST_CASE("half-typed moments are rounded at random beside f64 parameters too") {
  const Tree ones = filled(DType::f64, 1003, 1);
  const auto tx = scale_by_adam({.nu_dtype = GENERATE(DType::bf16, DType::f16)});
  ScaleByAdamState state = tx.init(ones);
  for (int i = 0; i < 2000; ++i) state = tx.update(ones, std::move(state)).second;
  CHECK(mean(state.nu) == Approx(1 - std::pow(0.999, 2000)).margin(5e-3));
}

TEST_CASE("a small step is not rounded away") {
  const DType dtype = GENERATE(DType::bf16, DType::f16);
  const double rate = dtype == DType::bf16 ? 0x1p-10 : 0x1p-13;
  const Tree ones = filled(dtype, 2000, 1);
  const std::vector<Tree> grads(256, ones);
  CHECK(train(sgd(rate), ones, grads) == ones);
  CHECK(train(master_weights(sgd(rate)), ones, grads) == filled(dtype, 2000, 1 - 256 * rate));
  // Each value's deviation is 28 rate, so the mean's is 0.6 rate.
  CHECK(mean(train(stochastic_rounding(sgd(rate)), ones, grads)) == Approx(1 - 256 * rate).margin(3 * rate));
}

TEST_CASE("stochastic rounding picks a neighbour, without bias, among f16's subnormals too") {
  const Tree result =
      train(stochastic_rounding(sgd(0x1p-26)), filled(DType::f16, 20000, 0), {filled(DType::f16, 20000, 1)});
  const Values values = flat(result);
  CHECK(std::all_of(values.begin(), values.end(),
                    [](double value) { return value == 0 || value == -0x1p-24; }));
  CHECK(mean(result) / -0x1p-26 == Approx(1).margin(0.05));
}

TEST_CASE("stochastic rounding repeats for a seed on any number of threads") {
  const Tree start{{"a", uniform({100'000}, 1, DType::bf16)},
                   {"b", uniform({100'000}, 1, DType::bf16)},
                   {"wide", uniform({9}, 1)}};
  const auto run = [&](int threads, std::int64_t key) {
    const ThreadCount count(threads);
    return train(stochastic_rounding(adamw(0.01, {.mu_dtype = DType::bf16, .nu_dtype = DType::bf16}), {key}),
                 start, {start, start});
  };
  const Tree result = run(1, 7);
  CHECK(identical_bits(run(3, 7), result));
  CHECK(run(1, 8)["a"] != result["a"]);
  CHECK(result["a"] != result["b"]);
}

TEST_CASE("NaN and infinity survive a half type") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const GradientTransformation& tx : {sgd(1), GradientTransformation(stochastic_rounding(sgd(1)))}) {
      const Values values = flat(train(tx, vec({1, 1}, dtype), {vec({NAN, INFINITY})}));
      CHECK(std::isnan(values[0]));
      CHECK(values[1] == -INFINITY);
    }
  }
}

TEST_CASE("master weights copy only half types, and the inner rule sees the copies") {
  Tree params{{"half", uniform({300}, 1, DType::bf16)}, {"wide", uniform({5}, 2, DType::f64)}};
  const Tree grads = params;
  Tree wide = params;
  wide["half"] = cast(wide["half"], DType::f32);
  const auto inner = lamb(0.01, {.weight_decay = 0.5});
  const auto tx = master_weights(inner);
  auto state = tx.init(params);
  for (int i = 0; i < 5; ++i) tx.step(params, grads, state);
  wide = train(inner, wide, std::vector(5, grads));
  CHECK(state.master == Tree{{"half", wide["half"]}, {"wide", absent}});
  CHECK(params == Tree{{"half", cast(wide["half"], DType::bf16)}, {"wide", wide["wide"]}});
}

TEST_CASE("master weights do not undo a change from outside") {
  const auto tx = master_weights(sgd(0.5));
  Tree params = vec({8}, DType::bf16);
  auto state = tx.init(params);
  params = vec({2}, DType::bf16);
  tx.step(params, Tree(vec({1})), state);
  check_values(params, {1.5});
}

TEST_CASE("an accumulator dtype rounds what is stored, not what is emitted") {
  const auto tx = trace(0.5, {.accumulator_dtype = DType::bf16});
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tree grads = vec({257}, dtype);
    const auto [updates, state] = tx.update(grads, tx.init(grads));
    CHECK(updates == grads);
    CHECK(state.trace == Tree(vec({256}, DType::bf16)));
  }
}

TEST_CASE("the loss scale falls below 1 and grows again") {
  const auto tx = dynamic_loss_scale(sgd(0x1p-16), {.initial_scale = 1, .growth_interval = 2});
  Tree params = vec({4}, DType::f16);
  auto state = tx.init(params);
  Values scales;
  Values values;
  for (int i = 0; i < 4; ++i) {
    tx.step(params, Tree(vec({65536 * state.scale}, DType::f16)), state);
    scales.push_back(state.scale);
    values.push_back(params.tensor().item());
  }
  CHECK(scales == Values{0.5, 0.5, 1, 0.5});
  CHECK(values == Values{4, 3, 2, 2});
  CHECK(state.total_notfinite == 2);
  CHECK_REFUSED(dynamic_loss_scale(sgd(1), {.initial_scale = 0}), "initial_scale");
}

}  // namespace
}  // namespace optx::test
