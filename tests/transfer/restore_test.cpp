// Restores and warm starts into a run that has changed.
#include "support/folder.hpp"
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;
using Names = std::vector<std::string>;

struct Saved {
  explicit Saved(const SteadyRun& run) { save_checkpoint(file, run.params, run.state); }

  RestoredCheckpoint into(SteadyRun& run, const RestoreCheckpointOptions& options = {}) const {
    return restore_checkpoint(file, run.params, run.state, options);
  }

  Folder folder;
  std::filesystem::path file = folder.path() / "run";
};

TEST_CASE("a checkpoint tells apart the rules that share a struct") {
  const Saved saved(SteadyRun(adamax(0.1), zeros({"w"})).step());
  for (const Tx& other : {adam(0.1), yogi(0.1), adopt(0.1)}) {
    SteadyRun run(other, zeros({"w"}));
    CHECK_REFUSED(saved.into(run), "another optimizer", "'adamax'", "state/0");
    CHECK_REFUSED(warm_start_state(saved.file, run.params, run.state), "another optimizer");
    CHECK(run.state == other.init(run.params));
  }
  SteadyRun debiased(params_ema(0.9), zeros({"w"}));
  CHECK_REFUSED(Saved(SteadyRun(params_ema(0.9, {.debias = false}), zeros({"w"}))).into(debiased),
                "'from zero'");
  SteadyRun same_moments(radam(0.1), zeros({"w"}));
  Saved(SteadyRun(adam(0.1), zeros({"w"})).step(2)).into(same_moments);
  CHECK(same_moments.state.find<ScaleByAdamState>().count == 2);
}

TEST_CASE("only a leaf that has missed steps has them in the file") {
  const Saved saved(SteadyRun(adam(0.1), zeros({"a", "b"})).step().step_without("b", 2));
  CHECK(load_tree(saved.file)["state"]["0"]["missed_steps"] == Tree{{"b", std::int64_t{2}}});
}

TEST_CASE("a leaf that the file lacks starts like a new one") {
  const Saved saved(SteadyRun(adam(0.5), zeros({"old"})).step(600));
  SteadyRun restored(adam(0.5), zeros({"new", "old"}));
  SteadyRun warm = restored;
  saved.into(restored, {.allow_missing = true});
  warm_start_state(saved.file, warm.params, warm.state);
  for (SteadyRun* run : {&restored, &warm}) {
    CHECK(run->state.find<ScaleByAdamState>().count == 600);
    CHECK(run->next_move("new") == Approx(-0.5));
    CHECK(run->next_move("old") == Approx(-0.5));
  }
}

TEST_CASE("a renamed leaf takes its own count along") {
  const Saved saved(SteadyRun(adam(0.5), zeros({"a", "b"})).step_without("b", 600).step());
  SteadyRun run(adam(0.5), zeros({"a", "c"}));
  const WarmStartReport report =
      warm_start_state(saved.file, run.params, run.state, {.renames = {{"b", "c"}}});
  CHECK(report.unused.empty());
  CHECK(run.next_move("c") == Approx(-0.5));
}

TEST_CASE("copies of the parameters that the file lacks come from the restored ones") {
  const Saved saved(SteadyRun(chain(sgd(0.1)), {{"w", 5.0}}));
  const bool debias = GENERATE(true, false);
  SteadyRun run(chain(sgd(0.1), params_ema(0.9, {debias}), lookahead(identity(), 2, 0.5)), zeros({"w"}));
  saved.into(run, {.allow_missing = true});
  check_values(run.state.find<LookaheadState>().slow, {5});
  check_values(run.state.find<ParamsEmaState>().ema, {debias ? 5.0 : 0.0});
  const SwapInAverages swapped(run.params, run.state);
  CHECK(run["w"] == 5);
}

TEST_CASE("the new rows of a copy start from the filled parameters, whenever init was called") {
  const Tx tx = lookahead(sgd(1), 9, 0.5);
  const Saved saved(SteadyRun(tx, {{"w", vec({4})}}).step());
  SteadyRun run(tx, {{"w", vec({0, 0})}});
  const WarmStartOptions options{.remaps = {{.pattern = "w", .fill = 7}}};
  warm_start(saved.file, run.params, options);
  warm_start_state(saved.file, run.params, run.state, options);
  check_values(run.state.find<LookaheadState>().slow, {4, 7});
}

TEST_CASE("a snapshot restores whatever it last measured") {
  const auto each_size = [](const TreeView& tree) {
    Tree sizes = Tree::list();
    for (const NamedLeaf& each : leaves(tree)) {
      if (each.leaf.kind() == TreeKind::tensor) sizes.push_back(norm(each.leaf));
    }
    return sizes;
  };
  const auto copy = [](const TreeView& tree) { return tree.to_tree(); };
  const Tx tx = chain(snapshot("sizes", each_size), snapshot("copy", copy), sgd(0.5));
  const Tree start{{"a", half(1)}, {"b", 1.0}};
  const SteadyRun old = SteadyRun(tx, start).step_without("b");
  SteadyRun run(tx, start);
  Saved(old).into(run);
  CHECK(run.state == old.state);
}

SteadyRun injected(const ScalarOrSchedule& rate) {
  const auto make = [](const Hyperparams& h) { return sgd(h["rate"] * h["other"]); };
  return {inject_hyperparams(make, {{"rate", rate}, {"other", 1.0}}), zeros({"w"})};
}

TEST_CASE("a number that was set is state, and a constant that the program has changed wins") {
  struct Case {
    ScalarOrSchedule built;
    std::optional<double> set;
    double now, expected;
  };
  const Case cases[] = {
      {0.1, {}, 0.01, 0.01}, {0.1, 0.5, 0.1, 0.5}, {0.1, 0.5, 0.01, 0.01}, {ramp(), {}, 0.01, 0.01}};
  const Case& each = cases[GENERATE(0, 1, 2, 3)];
  SteadyRun old = injected(each.built);
  Hyperparams& numbers = old.state.as<InjectHyperparamsState>().hyperparams;
  if (each.set) numbers["rate"] = *each.set;
  const Saved saved(old.step(3));
  SteadyRun run = injected(each.now);
  const int way = GENERATE(0, 1, 2);
  const TransferReport report = way == 0   ? TransferReport(saved.into(run))
                                : way == 1 ? warm_start_state(saved.file, run.params, run.state)
                                           : carry_state(old.state, run.state);
  CHECK(run.next_move("w") == Approx(-each.expected));
  REQUIRE(report.changed_hyperparams.size() == 1);
  const ChangedHyperparam& changed = report.changed_hyperparams[0];
  CHECK(std::tie(changed.name, changed.saved, changed.given, changed.used) ==
        std::tuple("state/hyperparams/rate", numbers["rate"], each.now, each.expected));
  check_mentions(report.warnings.at(0), {"rate"});
}

TEST_CASE("a file that does not say how its numbers were built goes on with them, unless ours are kept") {
  SteadyRun old = injected(0.1).step(3);
  old.state.as<InjectHyperparamsState>().ledger = {};
  const bool keep = GENERATE(false, true);
  SteadyRun run = injected(0.01), same = injected(0.1);
  CHECK(Saved(old).into(run, {.keep_hyperparams = keep}).changed_hyperparams.size() == 1);
  CHECK(run.next_move("w") == Approx(keep ? -0.01 : -0.1));
  CHECK(Saved(old).into(same).changed_hyperparams.empty());
}

/// The moves of the second step after a warm start into a table with one more row.
Values moves_after_growing(const Tx& tx, const Tensor& gradient, int steps) {
  const std::size_t rows = gradient.shape()[0];
  SteadyRun old(tx, zeros_like(Tree{{"w", gradient}}));
  for (int step = 0; step < steps; ++step) tx.step(old.params, Tree{{"w", gradient}}, old.state);
  const Tree grads{{"w", grow(gradient, rows + 1)}};
  SteadyRun run(tx, zeros_like(grads));
  warm_start_state(Saved(old).file, run.params, run.state, {.remaps = {{.pattern = "w"}}});
  tx.step(run.params, grads, run.state);
  return flat(tx.update(grads, run.state, run.params).first);
}

TEST_CASE("a warm start keeps no moments without their basis") {
  if (skipped_without_lapack()) return;
  const Tensor gradient = array({3, 2}, {0, 0, 0, 0, 0, 1}, DType::f64);
  CHECK(moves_after_growing(soap(0.01, {.weight_decay = 0}), gradient, 100)[5] ==
        Approx(-0.01).epsilon(1e-3));
}

TEST_CASE("a warm start does not swap the factors of a square table that grows") {
  const Tx tx = adafactor(0.01, {.min_dim_size_to_factor = 2, .multiply_by_parameter_scale = false});
  const Values moves = moves_after_growing(tx, array({2, 2}, {1, 1.0 / 16, 16, 1}), 1000);
  for (std::size_t i = 0; i < 4; ++i) CHECK((moves[i] < -0.005 && moves[i] > -0.02));
}

TEST_CASE("while averages are swapped in, a checkpoint holds the trained weights and the run stands still") {
  SteadyRun run = SteadyRun(chain(sgd(1), params_ema(0.5)), zeros({"w"})).step(2);
  const Folder folder;
  const CheckpointManager manager(folder.path());
  {
    const SwapInAverages swapped(run.params, run.state);
    const SwapInAverages again(run.params, run.state);
    manager.save(2, run.params, run.state);
    save_tree(folder.path() / "averages", run.params);
    CHECK_REFUSED(run.step(), "step", "SwapInAverages");
    CHECK_REFUSED(manager.restore(run.params, run.state), "SwapInAverages");
    State other = sgd(1).init(run.params);
    sgd(1).step(run.params, Tree{{"w", 1.0}}, other);
  }
  check_values(load_tree(folder.path() / "averages"), {-5.0 / 3});
  check_values(load_tree(manager.path(2))["params"], {-2});
  CHECK(run.step()["w"] == -3);
}

TEST_CASE("leaves of one path keep their names, whichever of them a group holds") {
  const Tree start{{"a", {{"b", 1.0}}}, {"a/b", 2.0}};
  const SteadyRun old = SteadyRun(masked(trace(0.5), {{"a", false}, {"a/b", true}}), start).step();
  CHECK(paths(load_tree(Saved(old).file)["state"]) == Names{"inner_state/trace/a/b~2"});
}

}  // namespace
}  // namespace optx::test
