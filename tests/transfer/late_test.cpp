// Leaves that start late, and weights that are loaded late.
#include "support/run.hpp"

namespace optx::test {
namespace {

TEST_CASE("a leaf is corrected by its own count, as in PyTorch") {
  SteadyRun run(adam(1e-3), zeros({"early", "late"}));
  run.step_without("late", 600);
  for (int step = 0; step < 20; ++step) CHECK(run.next_move("late") == Approx(-1e-3).epsilon(1e-6));
  run.step_without("late", 50);
  CHECK(run.next_move("late") == Approx(-1e-3).epsilon(1e-6));
  CHECK(run.state.find<ScaleByAdamState>().count == 671);
}

TEST_CASE("a late leaf's schedule still counts calls") {
  CHECK(SteadyRun(adam(ramp()), zeros({"early", "late"})).step_without("late", 100).step()["late"] ==
        Approx(-0.1));
}

TEST_CASE("the Model Garden's AMSGrad and Prodigy correct each leaf too") {
  const Config config = parse_config(
      "{optimizer: {type: adam, adam: {amsgrad: true}}, learning_rate: {type: constant, constant: "
      "{learning_rate: 0.5}}}");
  SteadyRun garden(build_optimizer(config), zeros({"early", "late"}));
  CHECK(garden.step_without("late", 600).next_move("late") == Approx(-0.5).epsilon(1e-5));

  SteadyRun run(prodigy(1.0, {.eps = 0, .estim_lr0 = 0.5, .estim_lr_coef = 0}), zeros({"early", "late"}));
  CHECK(run.step_without("late", 600).next_move("late") == Approx(-0.5));
}

TEST_CASE("a state that is built or edited by hand keeps its meaning") {
  const auto tx = scale_by_adam({.b1 = 0.5, .b2 = 0, .eps = 0});
  const Tree ones{{"a", 1.0}};
  check_values(tx.update(ones, ScaleByAdamState{1, zeros({"a"}), zeros({"a"})}).first, {0.5 / 0.75});
  ScaleByAdamState state = tx.init(ones);
  state.count = 1;
  state.mu["b"] = 0.0;
  state.nu["b"] = 0.0;
  check_values(tx.update(Tree{{"a", 1.0}, {"b", 1.0}}, state).first, {0.5 / 0.75, 0.5 / 0.75});

  SteadyRun run(lookahead(sgd(1), 2, 0.5), zeros({"w"}));
  run.state.as<LookaheadState>().steps_since_sync = 1;
  run.state.as<LookaheadState>().slow["w"] = 9.0;
  CHECK(run.step()["w"] == 4);
}

TEST_CASE("what was set by hand before the first step is kept") {
  SteadyRun averaged(params_ema(0.9, {.debias = false}), {{"w", 1.0}});
  averaged.state.as<ParamsEmaState>().ema["w"] = 7.0;
  const SwapInAverages swapped(averaged.params, averaged.state);
  CHECK(averaged["w"] == 7);

  ScheduleFreeState built{.b1 = 0.5, .z = 3.0};
  check_values(schedule_free_eval_params(built, Tree(1.0)), {-1});
  Tree param = 1.0;
  schedule_free(identity(), 1).step(param, Tree(1.0), built);
  check_values(built.z, {4});

  SteadyRun run(scale_by_distance_over_gradients(), {{"w", 1.1}});
  run.state.as<ScaleByDistanceOverGradientsState>().max_dist["w"] = 0.5;
  CHECK(run.next_move("w") == Approx(0.5));
}

TEST_CASE("a leaf that is loaded before its own first step is trained and averaged from there") {
  SteadyRun run(lookahead(sgd(1), 1, 0.5), zeros({"early", "late"}));
  run.step_without("late", 20).params["late"] = 5.0;
  CHECK(run.step_without("late")["late"] == 5);
  check_values(run.state.as<LookaheadState>().slow["late"], {5});
  CHECK(run.step(4)["late"] == 3);

  SteadyRun late(schedule_free_sgd(0.1), zeros({"early", "late"})), fresh = late;
  CHECK(late.step_without("late", 600).step(20)["late"] == Approx(fresh.step(20)["late"]));

  SteadyRun lazy(lazy_rows(chain(sgd(1), params_ema(0.9))), {{"w", vec({0, 0})}});
  lazy.params["w"] = vec({5, 5});
  lazy.tx.step(lazy.params, Tree{{"w", rows_of({0}, vec({1}), 2)}}, lazy.state);
  check_values(lazy.state.find<ParamsEmaState>().ema, {4, 5});
}

TEST_CASE("weights loaded after init are trained") {
  const auto loaded = [](const GradientTransformation& tx, const Tree& at_init, const Tree& later,
                         int steps) {
    SteadyRun run(tx, {{"w", at_init}});
    TreeRef(run.params["w"]).copy_from(later);
    return run.step(steps)["w"];
  };
  CHECK(loaded(schedule_free_sgd(0.1), 0.0, 5.0, 1) == Approx(4.9));
  CHECK(loaded(lookahead(sgd(0.1), 2, 0.5), 0.0, 5.0, 2) == Approx(4.9));
  CHECK(loaded(master_weights(chain(add_decayed_weights(0.5), sgd(0.25))), half(16), half(1), 1) == 0.625);

  const SteadyRun unstarted(schedule_free_sgd(0.1), zeros({"w"}));
  check_values(schedule_free_eval_params(unstarted.state, Tree{{"w", 5.0}}), {5});
}

TEST_CASE("every stage sees a half-typed weight that is changed in mid-run") {
  const auto by_trees =
      stateless([](const Tree&, const std::optional<TreeView>& params) { return params.value().to_tree(); });
  const GradientTransformation readers[] = {
      chain(set_to_zero(), add_decayed_weights(1.0), clip_by_global_norm(9)), scale_by_param_block_rms(),
      adaptive_grad_clip(1), by_trees};
  for (const GradientTransformation& reader : readers) {
    CAPTURE(&reader - readers);
    SteadyRun run(master_weights(chain(reader, scale(-0.5))), {{"w", half(16)}});
    run.step().params["w"] = half(0.5);
    CHECK(run.step()["w"] == 0.25);
  }
}

TEST_CASE("projecting between steps leaves the slow weights alone") {
  SteadyRun run(lookahead(sgd(1), 2, 0.5), {{"w", 1.5}});
  Values path;
  for (int step = 0; step < 4; ++step) {
    projection_box_in_place(run.step().params, 0.75, 9.0);
    path.push_back(run.state.as<LookaheadState>().slow["w"].tensor().item());
  }
  CHECK(path == Values{1.5, 0.625, 0.625, 0.1875});
}

TEST_CASE("a lookahead that resets its inner state gives it the weights after the pull") {
  SteadyRun run(lookahead(schedule_free_sgd(1.0), 1, 0.5, {.reset_state = true}), zeros({"w"}));
  CHECK(run.step(2)["w"] == -1);
  SteadyRun mastered(lookahead(master_weights(sgd(0.001)), 2, 0.5, {.reset_state = true}),
                     {{"w", half(1.5)}});
  CHECK(mastered.step(400)["w"] == Approx(1.3).margin(0x1p-7));
}

TEST_CASE("a leaf that joins an average late has its own weights") {
  const bool debias = GENERATE(true, false);
  const GradientTransformation tx = chain(sgd(1), params_ema(0.5, {debias}));
  SteadyRun run(tx, {{"a", 0.0}, {"b", 0.0}});
  carry_state(SteadyRun(tx, zeros({"a"})).step(60).state, run.state);
  run.params["b"] = 8.0;
  check_values(run.step(2).state.find<ParamsEmaState>().ema["b"], {debias ? 19.0 / 3 : 6.75});
}

}  // namespace
}  // namespace optx::test
