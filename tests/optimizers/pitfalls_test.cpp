#include <algorithm>
#include <cmath>

#include "optx/chain.hpp"
#include "optx/optimizers/adam_variants.hpp"
#include "optx/optimizers/factored.hpp"
#include "optx/optimizers/layerwise.hpp"
#include "optx/optimizers/muon.hpp"
#include "optx/optimizers/prodigy.hpp"
#include "optx/optimizers/rms.hpp"
#include "optx/optimizers/schedule_free.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/optimizers/sign.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/ademamix.hpp"
#include "optx/transforms/constraints.hpp"
#include "optx/transforms/factored.hpp"
#include "optx/transforms/lbfgs.hpp"
#include "optx/transforms/normalize.hpp"
#include "optx/transforms/novograd.hpp"
#include "optx/transforms/plateau.hpp"
#include "optx/transforms/step_size.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

bool all_finite(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

Tree first_update(const GradientTransformation& tx, const Tree& grads) {
  const Tree params = zeros_like(grads);
  return tx.update(grads, tx.init(params), params).first;
}

TEST_CASE("zero gradients give zero updates even with an epsilon of 0") {
  const Tree zeros = Tensor::zeros(DType::f32, {3, 7});
  const std::vector<GradientTransformation> all{adabelief(1, {.eps = 0, .eps_root = 0}),
                                                adadelta(1.0, {.eps = 0}),
                                                adafactor(1.0, {.eps = 0}),
                                                adafactor(1.0, {.min_dim_size_to_factor = 2, .eps = 0}),
                                                adagrad(1, {.initial_accumulator_value = 0, .eps = 0}),
                                                adamax(1, {.eps = 0}),
                                                adan(1, {.eps = 0, .eps_root = 0}),
                                                ademamix(1, {.eps = 0}),
                                                amsgrad(1, {.eps = 0}),
                                                muon(1, {.eps = 0}),
                                                muon(1, {.eps = 0, .preconditioning = "spectral"}),
                                                normalize_by_update_norm({.eps = 0}),
                                                novograd(1, {.eps = 0}),
                                                prodigy(1, {.eps = 0}),
                                                radam(1, {.eps = 0}),
                                                rmsprop(1, {.eps = 0}),
                                                rmsprop(1, {.eps = 0, .centered = true}),
                                                scale_by_distance_over_gradients({.eps = 0}),
                                                scale_by_sm3({.eps = 0})};
  for (std::size_t i = 0; i < all.size(); ++i) {
    CAPTURE(i);
    CHECK(train(all[i], zeros, std::vector(8, zeros)) == zeros);
  }
}

TEST_CASE("norms do not overflow") {
  check_values(first_update(normalize_by_update_norm(), vec({3e19, 4e19})), {0.6, 0.8});
  check_values(first_update(scale_by_novograd(), vec({3e19, 4e19})), {0.6, 0.8});
  check_values(first_update(scale_by_novograd(), vec({384, 512}, DType::f16)), {0.6, 0.8});
  check_values(first_update(scale_by_lbfgs(), vec({3e19, 4e19})), {0.6, 0.8});
  check_values(first_update(scale_by_distance_over_gradients({.reps_rel = 1}), vec({3e19, 4e19})),
               {0.6, 0.8});
  for (const char* kind : {"frobenius", "spectral", "aol", "schatten"}) {
    const auto tx = scale_by_muon({.preconditioning = kind});
    const Tree grads = uniform({3, 5}, 1);
    check_values(first_update(tx, scale(grads, 1e25)), flat(first_update(tx, grads)), 1e-4);
  }
}

TEST_CASE("a constant gradient leaves the argument of every root at 0 or more") {
  for (const double g : {0.1, 0.7, 3.3, 1234.5}) {
    for (const bool corrected : {false, true})
      CHECK(all_finite(scalar_updates(scale_by_stddev({.bias_correction = corrected}), 0, Values(300, g))));
    CHECK(all_finite(scalar_updates(scale_by_yogi(), 0, Values(300, g))));
  }
  CHECK(all_finite(scalar_updates(scale_by_radam({.b2 = 0.6, .threshold = 4}), 0, Values(300, 1))));
}

TEST_CASE("reduce_on_plateau sees a plateau below zero, and outlives a value that is not finite") {
  const auto scales = [](const Values& values) {
    const auto tx = reduce_on_plateau({.factor = 0.5, .patience = 2});
    Tree params = vec({0});
    auto state = tx.init(params);
    Values result;
    for (const double value : values) {
      tx.step(params, vec({1}), state, {{"value", value}});
      result.push_back(state.scale);
    }
    return result;
  };
  CHECK(scales({-1, -1, -1, -1, -1}) == Values{1, 1, 0.5, 0.5, 0.25});
  CHECK(scales({NAN, 3, -INFINITY, 2, INFINITY, 1}) == Values(6, 1));
}

TEST_CASE("a schedule-free warm-up from rate 0 does not divide 0 by 0") {
  const auto tx = schedule_free_sgd(1, {.warmup_steps = 2});
  Tree params = vec({1});
  State state = tx.init(params);
  tx.step(params, vec({1}), state);
  check_values(params, {1});
  check_values(schedule_free_eval_params(state, params), {1});
}

TEST_CASE("the schedule-free average is the mean of the iterates, in each group") {
  const auto tx =
      multi_transform({{"a", schedule_free_sgd(1)}, {"b", schedule_free_sgd(2, {.b1 = 0.5})}, {"c", sgd(1)}},
                      {{"a", "a"}, {"b", "b"}, {"c", "c"}});
  const Tree ones{{"a", 1.0}, {"b", 1.0}, {"c", 1.0}};
  Tree params = zeros_like(ones);
  auto state = tx.init(params);
  for (int step = 0; step < 3; ++step) tx.step(params, ones, state);
  check_values(schedule_free_eval_params(state, params), {-2, -4, -3}, 1e-12);
  CHECK_REFUSED(schedule_free_eval_params(sgd(1).init(params), params), "ScheduleFreeState");
  CHECK_REFUSED(schedule_free_eval_params(state, vec({1})), "schedule_free_eval_params");
}

TEST_CASE("L-BFGS ignores a gradient that has not changed") {
  CHECK(scalar_updates(scale_by_lbfgs(), 0, {1, 1}) == Values{1, 1});
}

TEST_CASE("a scalar is a vector of one") {
  for (const GradientTransformation& tx :
       {sm3(0.1), GradientTransformation(scale_by_distance_over_gradients({.reps_rel = 0.1}))}) {
    const Tree scalar = train(tx, 2.0F, {1.0F, -3.0F});
    CHECK(scalar.tensor().shape() == Shape{});
    CHECK(flat(scalar) == flat(train(tx, vec({2}), {vec({1}), vec({-3})})));
    CHECK(flat(scalar) != Values{2});
  }
}

TEST_CASE("prodigy keeps its estimate through gradients of zero") {
  const auto tx = prodigy();
  Tree params = vec({1, 2});
  auto state = tx.init(params);
  for (int step = 0; step < 3; ++step) tx.step(params, vec({0, 0}), state);
  CHECK(state.estim_lr == 1e-6);
  CHECK(params == vec({1, 2}));
}

TEST_CASE("Adan gives the steps of its authors' code, and Rprop those of PyTorch") {
  check_values(vec(scalar_updates(adan(1), 0, {1, 3, -2})), {-1, -0.8474621, 0.0847238}, 2e-6);
  check_values(vec(scalar_updates(rprop(0.5), 0, {2, 3, -1, -1})), {-0.5, -0.6, 0, 0.3});
}

TEST_CASE("L-BFGS leaves out a pair that curves downwards, and keeps the one before") {
  const auto tx = scale_by_lbfgs({.memory_size = 1});
  ScaleByLBFGSState state = tx.init(vec({0}));
  Values directions;
  // In one dimension the direction is g s / y. The pairs (s, y) are (1, -1), (1, 4), (1, -2), (0, 1), (1, 8).
  for (const auto& [x, g] : {std::pair(0, 4), {1, 3}, {2, 7}, {3, 5}, {3, 6}, {4, 14}}) {
    Tree direction;
    std::tie(direction, state) = tx.update(vec({1.0 * g}), state, vec({1.0 * x}));
    directions.push_back(direction.tensor().item());
  }
  check_values(vec(directions), {1, 1, 1.75, 1.25, 1.5, 1.75});
  CHECK(state.skipped == 3);
}

TEST_CASE("rprop sees a flip between gradients whose product underflows") {
  check_values(vec(scalar_updates(scale_by_rprop(1e-4), 0, {1, -1e-36})), {1e-4F, 0}, 0);
}

TEST_CASE("counts go on past 2^31") {
  const auto tx = scale_by_amsgrad();
  Tree params = vec({0});
  auto state = tx.init(params);
  state.count = 2147483647;
  tx.step(params, vec({1}), state);
  CHECK(state.count == 2147483648);
  check_values(params, {0.1 / std::sqrt(0.001)});
}

TEST_CASE("zero_nans flags each leaf for its last update only") {
  const auto tx = zero_nans();
  Tree params{{"a", vec({0, 0})}, {"b", vec({0, 0})}, {"c", uniform({3, 1}, 1)}};
  auto state = tx.init(params);
  const Tree grads{
      {"a", vec({NAN, 1})}, {"b", vec({HUGE_VAL, -HUGE_VAL})}, {"c", rows_of({1}, array({1, 1}, {NAN}), 3)}};
  const auto [updates, flagged] = tx.update(grads, state, params);
  CHECK(flat(updates) == Values{0, 1, INFINITY, -INFINITY, 0, 0, 0});
  CHECK(updates["c"].kind() == TreeKind::row_sparse);
  CHECK(flagged.found_nan == Tree{{"a", true}, {"b", false}, {"c", true}});
  const Tree later{{"a", absent}, {"b", vec({1, NAN})}, {"c", uniform({3, 1}, 1)}};
  CHECK(tx.update(later, flagged).second.found_nan == Tree{{"a", false}, {"b", true}, {"c", false}});
}

TEST_CASE("a dtype option halves that state and keeps the result") {
  using Type = std::optional<DType>;
  struct Case {
    GradientTransformation (*make)(Type);
    std::size_t trees;
  };
  const Case cases[] = {
      {[](Type type) { return amsgrad(0.1, {.mu_dtype = type}); }, 1},
      {[](Type type) { return ademamix(0.1, {.b3 = 0.99, .mu_dtype = type}); }, 2},
      {[](Type type) { return adopt(0.1, {.mu_dtype = type}); }, 1},
      {[](Type type) { return adafactor(0.1, {.momentum = 0.9, .dtype_momentum = type}); }, 1},
      {[](Type type) { return lion(0.1, {.mu_dtype = type}); }, 1},
      {[](Type type) { return muon(0.1, {.mu_dtype = type}); }, 1},
      {[](Type type) { return sgd(0.1, {.momentum = 0.9, .accumulator_dtype = type}); }, 1},
      {[](Type type) { return signum(0.1, {.accumulator_dtype = type}); }, 1},
      {[](Type type) { return schedule_free_adamw(0.1, {.state_dtype = type}); }, 1},
      {[](Type type) -> GradientTransformation { return scale_by_novograd({.mu_dtype = type}); }, 1},
      {[](Type type) -> GradientTransformation {
         return scale_by_distance_over_gradients({.reps_rel = 0.1, .param_dtype = type});
       },
       1}};
  const Tree params = uniform({5, 67}, 1);
  // A hundredth of each is a normal f16. Below that, the spacing is no longer relative to the value.
  Values slopes = flat(uniform({5, 67}, 2));
  for (double& slope : slopes) slope = std::copysign(std::max(std::abs(slope), 100 * 0x1p-14), slope);
  // Of one sign for each value, so that no rounding can flip a sign that a rule takes.
  std::vector<Tree> grads;
  for (const double size : {1.0, 0.5, 2.0, 1.5}) grads.push_back(scale(array({5, 67}, slopes), size));
  for (std::size_t i = 0; i < std::size(cases); ++i) {
    const auto [make, trees] = cases[i];
    const Tree expected = train(make(std::nullopt), params, grads);
    for (const auto& [dtype, spacing] : {std::pair(DType::bf16, 0x1p-7), std::pair(DType::f16, 0x1p-10)}) {
      CAPTURE(i, to_string(dtype));
      CHECK(state_bytes(make(std::nullopt).init(params)) - state_bytes(make(dtype).init(params)) ==
            trees * 5 * 67 * 2);
      check_values(train(make(dtype), params, grads), flat(expected), 2 * spacing);
    }
  }
}

TEST_CASE("slowly changing state in bf16 is not frozen by rounding") {
  const auto mean_of = [](const Tree& tree) {
    return dot(cast(tree, DType::f64), Tensor::full(DType::f64, {4096}, 1)) / 4096;
  };
  const Tree ones = Tensor::full(DType::f32, {4096}, 1);
  const auto mix = ademamix(0, {.b3 = 0.999, .mu_dtype = DType::bf16});
  const auto free = schedule_free_sgd(0x1p-12, {.state_dtype = DType::bf16});
  Tree params = ones;
  State mix_state = mix.init(params);
  State free_state = free.init(params);
  for (int step = 0; step < 1024; ++step) {
    mix.step(params, ones, mix_state);
    free.step(params, ones, free_state);
  }
  CHECK(mean_of(mix_state.find<ScaleByAdemamixState>().m2) ==
        Approx(1 - std::pow(0.999, 1024)).margin(0.005));
  CHECK(mean_of(free_state.find<ScheduleFreeState>().z) == Approx(0.75).margin(0.005));
  CHECK(mean_of(schedule_free_eval_params(free_state, params)) == Approx(0.875).margin(0.005));
}

}  // namespace
}  // namespace optx::test
