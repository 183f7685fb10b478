// Accumulation, conditions, lookahead, averages and injected hyperparameters.
#include <cmath>

#include "optx/chain.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/transforms/averaging.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "optx/wrappers/conditional.hpp"
#include "optx/wrappers/inject.hpp"
#include "optx/wrappers/lookahead.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("one NaN does not stop accumulation for good") {
  CHECK(scalar_updates(multi_steps(apply_if_finite(sgd(1), 5), 2), 0, {NAN, 1, 2, 4, 2, 4}) ==
        Values{0, 0, 0, -3, 0, -3});
  CHECK(scalar_updates(chain(apply_every(2), apply_if_finite(sgd(1), 5)), 0, {NAN, 1, 2, 4}) ==
        Values{0, 0, 0, -6});
}

TEST_CASE("accumulation is a large batch") {
  const auto tx = multi_steps(adamw(0.1, {.weight_decay = 0.5}), 2);
  check_values(train(tx, 2.0F, {1.0F}), {2});
  check_values(train(tx, 2.0F, {1.0F, 3.0F}), {1.8});
  CHECK_REFUSED(multi_steps(sgd(1), 1.5), "every_k_schedule", "1.5");
  CHECK_REFUSED(scalar_updates(multi_steps(sgd(1), [](std::int64_t) { return 0.0; }), 0, {1}),
                "every_k_schedule", "step 0");
}

TEST_CASE("a skipped gradient does not count") {
  CHECK(scalar_updates(multi_steps(sgd(1), 2, {.should_skip_update_fn = skip_not_finite()}), 0,
                       {1, INFINITY, 3}) == Values{0, 0, -2});
  CHECK(scalar_updates(multi_steps(sgd(1), 2, {.should_skip_update_fn = skip_large_updates(50)}), 0,
                       {1, 8, 7}) == Values{0, 0, -4});
}

TEST_CASE("an accumulator emits what it holds for an absent leaf, and nothing for one that never came") {
  const Tree params{{"never", 1.0F}, {"once", 1.0F}};
  const std::vector<Tree> grads{{{"never", absent}, {"once", 4.0F}}, {{"never", absent}, {"once", absent}}};
  check_values(train(multi_steps(chain(add_decayed_weights(0.5), sgd(1)), 2), params, grads), {1, -1.5});

  const auto tx = apply_every(2);
  check_values(tx.update(grads[1], tx.update(grads[0], tx.init(params)).second).first, {4});
}

TEST_CASE("conditions decide by step or by extra argument, and the inner state waits") {
  const auto odd = [](std::int64_t step) { return step % 2 == 1; };
  CHECK(scalar_updates(conditionally_mask(trace(0.5), odd), 0, {8, 2, 8, 2}) == Values{0, 2, 0, 3});
  CHECK(scalar_updates(conditionally_transform(trace(0.5), odd), 0, {8, 2, 8, 2}) == Values{8, 2, 8, 3});
  const auto low_loss = conditionally_mask(
      sgd(1), [](std::int64_t, const ExtraArgs& extra) { return extra.number("loss") < 1; });
  check_values(train(low_loss, 0.0F, {1.0F}, {{"loss", 0.5}}), {-1});
  check_values(train(low_loss, 0.0F, {1.0F}, {{"loss", 2}}), {0});
  CHECK_REFUSED(train(low_loss, 0.0F, {1.0F}), "'loss'");
}

TEST_CASE("lookahead hands its inner rule the fast weights") {
  const auto tx = lookahead(chain(add_decayed_weights(0.5), sgd(1)), 2, 0.5);
  check_values(train(tx, 4.0F, {0.0F}), {2});
  check_values(train(tx, 4.0F, {0.0F, 0.0F}), {2.5});
  check_values(train(tx, 4.0F, {0.0F, absent}), {3});
}

TEST_CASE("an average of the weights does not move on micro-steps") {
  const GradientTransformation tx = multi_steps(chain(sgd(1), params_ema(0.5, {.debias = false})), 2);
  Tree params = 0.0F;
  State state = tx.init(params);
  for (int i = 0; i < 4; ++i) tx.step(params, Tree(1.0F), state);
  check_values(state.find<ParamsEmaState>().ema, {-1.25});
}

TEST_CASE("a debiased average is swapped in and out") {
  const auto tx = chain(sgd(1), params_ema(0.5));
  Tree params = 10.0F;
  auto state = tx.init(params);
  for (const Tree& gradient : std::vector<Tree>{3.0F, 7.0F, absent}) tx.step(params, gradient, state);
  {
    const SwapInAverages averaged(params, state);
    check_values(params, {(7 * 0.125 + 0 * 0.25 + 0 * 0.5) / 0.875});
  }
  check_values(params, {0});
  CHECK_REFUSED(SwapInAverages(params, EmptyState{}), "ParamsEmaState");
}

TEST_CASE("incremental and periodic updates") {
  const Tree old{{"ids", vec({1}, DType::i32)}, {"w", vec({4, 8}, DType::bf16)}};
  const Tree fresh{{"ids", vec({2}, DType::i32)}, {"w", vec({0, 16})}};
  CHECK(incremental_update(fresh, old, 0.25) ==
        Tree{{"ids", vec({1}, DType::i32)}, {"w", vec({3, 10}, DType::bf16)}});
  CHECK(periodic_update(fresh, old, 6, 3) == fresh);
  CHECK(periodic_update(fresh, old, 7, 3) == old);
  CHECK_REFUSED(periodic_update(Tree{{"w", vec({1})}}, old, 7, 3), "periodic_update", "'w'");
}

TEST_CASE("injected hyperparameters are scheduled, read and changed") {
  const auto factory = [](const Hyperparams& h) {
    return sgd(h["learning_rate"], {.momentum = h["momentum"]});
  };
  const Schedule rate = [](std::int64_t step) { return static_cast<double>(step + 1); };
  const auto tx = inject_hyperparams(factory, {{"learning_rate", rate}, {"momentum", 0.5}});
  CHECK(scalar_updates(tx, 0, {1, 1, 1}) == scalar_updates(sgd(rate, {.momentum = 0.5}), 0, {1, 1, 1}));

  Tree params = 0.0F;
  auto state = tx.init(params);
  tx.step(params, Tree(1.0F), state);
  state.hyperparams["momentum"] = 1;
  tx.step(params, Tree(1.0F), state);
  check_values(params, {-1 - 2 * 2});
  CHECK(state.hyperparams["learning_rate"] == 2);

  state.hyperparams["momentum"] = 7;
  const auto before = state;
  CHECK_REFUSED(tx.step(params, Tree(1.0F), state), "momentum", "7");
  CHECK(state == before);
  CHECK_REFUSED(state.hyperparams["momentun"], "'momentun'", "'momentum'");
}

TEST_CASE("a count goes on past 2^31") {
  const auto tx =
      adam([](std::int64_t step) { return step >= std::int64_t{1} << 31 ? 2.0 : 1.0; }, {.b1 = 0, .b2 = 0});
  Tree params = 0.0F;
  State state = tx.init(params);
  state.find<ScaleByAdamState>().count = state.find<ScaleByScheduleState>().count =
      (std::int64_t{1} << 31) - 1;
  for (int i = 0; i < 2; ++i) tx.step(params, Tree(1.0F), state);
  check_values(params, {-3});
  CHECK(state.find<ScaleByAdamState>().count == (std::int64_t{1} << 31) + 1);
}

TEST_CASE("a step does not overwrite the caller's gradient") {
  const std::vector<Tree> grads{1.0F};
  check_values(train(chain(add_decayed_weights(0.5), sgd(0.25)), 2.0F, grads), {1.5});
  check_values(grads[0], {1});
}

}  // namespace
}  // namespace optx::test
