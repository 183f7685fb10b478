// Weights that are loaded in the middle of a run.
#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;

Tx keeper_of_a_copy() {
  return GENERATE(Tx(lookahead(sgd(0.01), 3, 0.5)), Tx(schedule_free(sgd(0.01), 0.01)), Tx(prodigy(1.0)),
                  Tx(cocob()), Tx(dog()), Tx(dowg()), Tx(madgrad(0.001)), Tx(mechanize(sgd(0.01))),
                  Tx(chain(scale_by_distance_over_gradients(), scale(-1))),
                  Tx(chain(sgd(0.01), params_ema(0.9))), Tx(sam(sgd(0.01), sgd(0.01))),
                  Tx(multi_steps(lookahead(sgd(0.01), 2, 0.5), 2)));
}

void step_or_update(SteadyRun& run, const Tree& grads, bool in_place) {
  if (in_place) return run.tx.step(run.params, grads, run.state);
  auto [updates, state] = run.tx.update(grads, run.state, run.params);
  run.state = std::move(state);
  apply_updates_in_place(run.params, updates);
}

/// A step that cannot notice a load, since it has no earlier samples.
void step_unwatched(SteadyRun& run, const Tree& grads) {
  const Folder folder;
  save_checkpoint(folder.path() / "run", run.params, run.state);
  restore_checkpoint(folder.path() / "run", run.params, run.state);
  run.tx.step(run.params, grads, run.state);
}

TEST_CASE("weights that are loaded after the first steps are not pulled back") {
  SteadyRun run(keeper_of_a_copy(), {{"w", uniform({50}, 1)}, {"b", uniform({1}, 2)}});
  const bool in_place = GENERATE(true, false);
  for (int step = 0; step < 5; ++step) step_or_update(run, state_like(run.params, 1), in_place);
  const Tree loaded = add(run.params, state_like(run.params, 5));
  TreeRef(run.params).copy_from(loaded);
  for (int step = 0; step < 12; ++step) step_or_update(run, state_like(run.params, 1e-3), in_place);
  CHECK(allclose(run.params, loaded, 0, 0.1));
  if (run.state.find_all<ParamsEmaState>().empty()) return;
  CHECK(allclose(run.state.find<ParamsEmaState>().ema, loaded, 0, 0.1));
}

TEST_CASE("only the loaded leaves get new copies, and an average from zero keeps its weight") {
  SteadyRun run(lookahead(sgd(0.125), 4, 0.5), zeros({"kept", "loaded"}));
  run.step(2).params["loaded"] = 5.0;
  run.step(2);
  CHECK(run["kept"] == -0.25);
  CHECK(run["loaded"] == 4.875);

  SteadyRun averaged(params_ema(0.5, {.debias = false}), zeros({"w"}));
  averaged.step(2, 0).params["w"] = 8.0;
  check_values(averaged.step(1, 0).state.as<ParamsEmaState>().ema, {7});
}

TEST_CASE("a projection after each step is no load, even from outside its set") {
  const Tx tx = keeper_of_a_copy();
  const int set = GENERATE(0, 1, 2);
  SteadyRun run(tx, {{"w", scale(uniform({40}, 1), 5)}});
  SteadyRun unwatched(tx, run.params);
  for (int step = 0; step < 6; ++step) {
    const Tree grads{{"w", uniform({40}, step + 2)}};
    tx.step(run.params, grads, run.state);
    step_unwatched(unwatched, grads);
    for (Tree* params : {&run.params, &unwatched.params}) {
      if (set == 0) projection_l2_ball_in_place(*params);
      if (set == 1) projection_simplex_in_place(*params);
      if (set == 2) projection_box_in_place(*params, -0.5, 0.5);
    }
  }
  CHECK(identical_bits(run.state, unwatched.state));
}

TEST_CASE("parameters that come with their state are no load") {
  const Tx tx = keeper_of_a_copy();
  SteadyRun source(tx, {{"w", add(uniform({8}, 1), Tensor::full(DType::f32, {8}, 5))}});
  SteadyRun run(tx, {{"w", uniform({8}, 2)}});
  source.step(6);
  run.step(6);
  carry_state(source.state, run.state);
  TreeRef(run.params).copy_from(source.params);
  CHECK(identical_bits(run.step(4).state, source.step(4).state));
}

TEST_CASE("an update that is not applied is no load") {
  SteadyRun run(lookahead(sgd(1), 10, 0.5), zeros({"w"}));
  run.step(3);
  for (int call = 0; call < 3; ++call)
    run.state = run.tx.update(state_like(run.params, 1), run.state, run.params).second;
  check_values(run.state.as<LookaheadState>().slow, {0});
}

}  // namespace
}  // namespace optx::test
