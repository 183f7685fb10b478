// The ranks stay one model, or all are told.
#include <cmath>
#include <stdexcept>

#include "mpi/world.hpp"

using namespace optx;
using namespace optx::test;

namespace {

struct UndeclaredState {
  State inner{};
  OPTX_STATE(UndeclaredState, inner)
};

}  // namespace

TEST_CASE("ranks that start from other weights are refused before the first write") {
  if (world().ranks == 1) return;
  const GradientTransformation tx = multi_steps(parallel(adam(0.1), GENERATE(false, true)), 2);
  Tree params{{"statistics", 1.0 * world().rank}, {"w", Tensor::zeros(DType::f32, {5000})}};
  params["w"].tensor().values<float>()[4321] = world().is_last() ? 1 : 0;
  const Tree start = params, grads{{"statistics", absent}, {"w", state_like(params["w"], 1)}};
  State state = tx.init(params);
  check_all_refuse([&] { tx.step(params, grads, state); }, {"'w'", "differ", "mpi::broadcast"});
  CHECK((params == start && state == tx.init(params)));

  mpi::broadcast(TreeRef(params)["w"], world().comm);
  for (int call = 0; call < 2; ++call) tx.step(params, grads, state);
  // A later change is found once the compared values reach it.
  params["w"].tensor().values<float>()[4321] = static_cast<float>(world().rank);
  check_all_refuse(
      [&] {
        for (int call = 0; call < 10; ++call) tx.step(params, grads, state);
      },
      {"'w'", "differ"});
}

TEST_CASE("a stage outside data_parallel gets the mean value, and cannot part the ranks unnoticed") {
  const GradientTransformation plateau = reduce_on_plateau({.patience = 1});
  const GradientTransformation tx = chain(multi_steps(parallel(sgd(1), false), 2), plateau);
  Tree params = 0.0;
  State state = tx.init(params);
  for (int call = 0; call < 4; ++call)
    tx.step(params, Tree(1.0), state, {{"value", world().rank == 0 ? 9.0 - call : 1.0}});
  CHECK(params == Tree(-2.0));
  if (world().ranks == 1) return;

  const GradientTransformation apart =
      chain(parallel(sgd(1), GENERATE(false, true)), scale(1 + world().rank));
  state = apart.init(params);
  check_all_refuse([&] { apart.update(Tree(1.0), state); }, {"differ", "inside data_parallel"});
  check_all_refuse([&] { apart.step(params, Tree(1.0), state); }, {"differ", "inside data_parallel"});
}

TEST_CASE("an element rule that throws on one rank stops the step on all") {
  const GradientTransformation faulty = stateless_with_tree_map([](auto update) {
    if (world().is_last()) throw std::domain_error("my rule failed");
    return update;
  });
  const bool sharded = GENERATE(false, true);
  for (const GradientTransformation& tx : std::vector<GradientTransformation>{
           parallel(chain(sgd(1), faulty), sharded), chain(parallel(sgd(1), sharded), faulty),
           chain(faulty, parallel(sgd(1), sharded))}) {
    Tree params = mixed_params();
    State state = tx.init(params);
    if (world().is_last()) {
      CHECK_THROWS_AS(tx.step(params, mixed_gradient(0, 0), state), std::domain_error);
    } else {
      CHECK_REFUSED(tx.step(params, mixed_gradient(0, 0), state), "my rule failed", "on rank");
    }
    CHECK(params == mixed_params());
  }
}

TEST_CASE("ranks draw their own noise before the mean, and the same after it") {
  constexpr std::size_t kValues = 100'000;
  const auto variance = [](const GradientTransformation& tx, const Shape& shape) {
    Tree params = Tensor::zeros(DType::f32, {kValues});
    State state = tx.init(params);
    tx.step(params, Tensor::zeros(DType::f32, shape), state);
    return dot(params, params) / kValues;
  };
  const GradientTransformation mean = parallel(sgd(1), GENERATE(false, true));
  const Approx of_mean = Approx(1.0 / world().ranks).epsilon(0.04);
  CHECK(variance(chain(differentially_private_aggregate(1, 1), mean), {1, kValues}) == of_mean);
  CHECK(variance(chain(differentially_private_aggregate(1, 1, {.key = 7}), mean), {1, kValues}) == of_mean);
  CHECK(variance(chain(add_noise(1, 0), mean), {kValues}) == of_mean);
  CHECK(variance(chain(multi_steps(mean, 2), add_noise(1, 0)), {kValues}) == Approx(1).epsilon(0.04));
  CHECK(variance(parallel(add_noise(1, 0), false), {kValues}) == Approx(1).epsilon(0.04));
}

TEST_CASE("sam's rounds stay whole across ranks, through a dropped gradient") {
  const bool sharded = GENERATE(false, true);
  const GradientTransformation rounds =
      chain(sam(adam(0.1), chain(normalize(), sgd(0.25))), clip_by_global_norm(0.1));
  const auto trained = [](const GradientTransformation& inner) {
    const GradientTransformation tx = chain(apply_if_finite(inner, 5), params_ema(0.5));
    Tree params = cast(mixed_params(), DType::f64);
    State state = tx.init(params);
    for (int call = 0; call < 6; ++call)
      tx.step(params, call == 3 ? state_like(params, NAN) : mixed_gradient(0, call), state);
    return Tree::list({params, state.find<ParamsEmaState>().ema});
  };
  CHECK(allclose(trained(parallel(rounds, sharded)), trained(rounds), 1e-9, 1e-9));
}

TEST_CASE("a wrapper that does not declare the data_parallel inside it is refused") {
  const GradientTransformation inner = parallel(sgd(1), false);
  const Transformation<UndeclaredState> wrapper(
      [=](const TreeView& params) { return UndeclaredState{inner.init(params)}; },
      [=](Updates& updates, UndeclaredState& state) { inner.apply(updates, state.inner); });
  CHECK_REFUSED(wrapper.init(1.0), "with_inner");
  Tree params = 1.0;
  const auto declared = wrapper.with_inner(inner, &UndeclaredState::inner);
  UndeclaredState state = declared.init(params);
  declared.step(params, Tree(1.0), state);
  CHECK(params == Tree(0.0));
}
