// What sam, and the optimizers that came with it, do beyond their recorded runs.
#include <cmath>

#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("sam returns from uphill, also for a leaf that has no second gradient") {
  const Tree start{{"a", vec({1})}, {"b", vec({2})}};
  const Tree first{{"a", vec({4})}, {"b", vec({4})}}, second{{"a", vec({1})}, {"b", absent}};
  const auto tx = sam(chain(add_decayed_weights(1), sgd(0.25)), sgd(0.5));
  check_values(train(tx, start, {first}), {3, 4});
  // The decay is of the parameter that the round started from.
  check_values(train(tx, start, {first, second}), {0.5, 2});
  check_values(train(master_weights(tx), cast(start, DType::bf16), {first, second}), {0.5, 2});
  CHECK(train(sam(adam(0.1), sgd(1), {.sync_period = 1}), start, {first, second, first}) ==
        train(adam(0.1), start, {first, second, first}));
}

TEST_CASE("a move inside sam starts from where the round began") {
  const Tree start = uniform({5}, 0, DType::f64);
  std::vector<Tree> all, real;
  for (unsigned seed = 1; seed <= 8; ++seed) all.emplace_back(uniform({5}, seed, DType::f64));
  for (std::size_t i = 1; i < all.size(); i += 2) real.push_back(all[i]);
  for (const GradientTransformation& inner :
       std::vector<GradientTransformation>{lookahead(adamw(0.1), 2, 0.5), schedule_free_adamw(0.1), cocob(),
                                           mechanize(sgd(1), {.s_init = 0.1})})
    CHECK(allclose(train(sam(inner, sgd(0.5)), start, all), train(inner, start, real), 1e-12, 1e-12));
}

TEST_CASE("what these optimizers lack is refused before anything changes") {
  Tree params = vec({1}, DType::bf16);
  CHECK_REFUSED(sam(master_weights(sgd(1)), sgd(1)).init(params), "around sam");
  const auto refuses = [&](const GradientTransformation& inner, const ExtraArgs& given,
                           const std::string& part) {
    const auto tx = chain(trace(0.5), clip_by_global_norm(1), inner);
    auto state = tx.init(params);
    CHECK_REFUSED(tx.step(params, vec({1}), state, given), part);
    CHECK((StateView(state) == tx.init(params)));
  };
  refuses(sam(sgd(1), sgd(1), {.opaque_mode = true}), {}, "grad_fn");
  refuses(sophia(1), {}, "hessian_diagonal");
  refuses(sophia(1), {{"hessian_diagonal", vec({1, 2})}}, "[2]");
  refuses(momo(), {{"value", NAN}}, "value");
  if (!skipped_without_lapack()) refuses(galore(1, {.base_optimizer = adamw(1)}), {}, "needs params");
  CHECK_REFUSED(dog(1, {.init_step = {"guess", 1}}), "dog: init_step", "'guess'");
  CHECK_REFUSED(mechanize(sgd(1), {.num_betas = 0}), "num_betas");
  CHECK_REFUSED(madgrad(-1), "madgrad: learning_rate");
}

TEST_CASE("madgrad's cube root holds over the whole range of f32") {
  Values grads, roots;
  for (int power = -600; power <= 600; ++power) {
    grads.push_back(static_cast<float>(std::exp2(power / 10.0)));
    roots.push_back(-std::cbrt(grads.back()));
  }
  const Tree given = vec(grads);
  CHECK(allclose(train(scale_by_madgrad(1, {.momentum = 0, .eps = 0}), zeros_like(given), {given}),
                 vec(roots), 5e-7, 0));
}

TEST_CASE("sophia asks for a diagonal only when it is due") {
  Tree params = vec({0});
  const auto tx = scale_by_sophia({.b1 = 0, .b2 = 0.5, .gamma = 1, .update_interval = 2});
  SophiaState state =
      tx.update(vec({1}), tx.init(params), params, {{"hessian_diagonal", vec({8}, DType::f16)}}).second;
  tx.step(params, vec({1}), state);
  check_values(params, {0.25});
  CHECK_REFUSED(tx.step(params, vec({1}), state), "hessian_diagonal");
}

TEST_CASE("galore keeps small state, and its last projector through a NaN") {
  if (skipped_without_lapack()) return;
  Tree params = uniform({40, 30}, 0);
  const auto tx = scale_by_galore({.rank = 2, .update_proj_gap = 1});
  GaLoreState state = tx.init(params);
  CHECK(describe(tx, params).leaves[0].state_bytes == sizeof(float) * (40 * 2 + 2 * 2 * 30));
  tx.step(params, uniform({40, 30}, 1), state);
  const GaLoreState after = tx.update(Tensor::full(DType::f32, {40, 30}, NAN), state).second;
  CHECK((after.failed_decompositions == 1 && after.projector == state.projector));
  CHECK_REFUSED(
      scale_by_galore({.weight_dimension_numbers = GaLoreDimensionNumbers{}}).init(uniform({2, 2, 2}, 0)),
      "all 3 axes");
}

}  // namespace
}  // namespace optx::test
