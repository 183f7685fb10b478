// The files themselves. tests/adaptors/torch_state.py exchanges them with PyTorch.
#include "support/folder.hpp"
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;

TEST_CASE("a state is saved under PyTorch's names, with each parameter's own count") {
  const Folder folder;
  const std::filesystem::path file = folder.path() / "state";
  SteadyRun run(adam(ramp()), zeros({"early", "late"}));
  save_torch_state(file, run.tx, run.params, run.step_without("late", 2).state);
  CHECK(paths(load_tree(file)) ==
        std::vector<std::string>{"early.exp_avg", "early.exp_avg_sq", "early.step"});
  save_torch_state(file, run.tx, run.params, run.step().state);
  check_values(load_tree(file), {0.271, 0.002997001, 3, 0.1, 0.001, 1});

  SteadyRun loaded(run.tx, run.params);
  loaded.state = load_torch_state(file, run.tx, run.params);
  CHECK(loaded.step(2).params == run.step(2).params);
}

TEST_CASE("PyTorch's state passes into and out of wrappers, 8 bits and half types") {
  const Folder folder;
  const std::filesystem::path file = folder.path() / "state";
  const Tx tx = multi_steps(master_weights(quantized_state(adam(0.1), {.min_size = 0})), 2);
  save_tree(file, {{"a.b.exp_avg", half(0.5, 2)}, {"a.b.exp_avg_sq", half(0.25, 2)}, {"a.b.step", 7.0F}});
  SteadyRun run(tx, {{"a", {{"b", half(1, 2)}}}});
  run.state = load_torch_state(file, tx, run.params);
  save_torch_state(file, tx, run.params, run.state);
  check_values(load_tree(file), {0.5, 0.5, 0.25, 0.25, 7}, 0.01);
  CHECK_REFUSED(save_torch_state(file, tx, run.params, run.step().state), "between two updates", "acc_grads");
}

TEST_CASE("a state that PyTorch has no place for is refused") {
  const Folder folder;
  const auto save = [&](const Tx& tx) {
    const SteadyRun run = SteadyRun(tx, zeros({"w"})).step(2);
    save_torch_state(folder.path() / "state", tx, run.params, run.state);
  };
  CHECK_REFUSED(save(lion(0.1)), "save_torch_state", "ScaleByLionState");
  CHECK_REFUSED(save(adamax(0.1)), "'state/0/mu'");
  CHECK_REFUSED(save(mechanize(adam(1))), "mechanize", "save_checkpoint");
  CHECK_REFUSED(save(schedule_free_sgd(0.1)), "schedule_free");
  CHECK_REFUSED(save(lookahead(adam(0.1), 3, 0.5)), "lookahead", "steps_since_sync");
  CHECK_REFUSED(save(chain(add_noise(1, 0), multi_steps(adam(0.1), 2))), "add_noise", "to be 1", "got 2");
  CHECK_REFUSED(save(chain(trace(0.5), sgd(1, {.momentum = 0.5}))), "'w.momentum_buffer'", "two");
  CHECK_REFUSED(save(rmsprop(ramp(), {.momentum = 0.5})), "'w.momentum_buffer'", "before the rate");
  CHECK_REFUSED(save_torch_state(folder.path() / "state", adam(0.1), zeros({"w"}), EmptyState()),
                "EmptyState");
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("a file that does not fit the state is refused") {
  const Folder folder;
  const auto load = [&](const Tx& tx, const Tree& tensors, const LoadTorchStateOptions& options = {}) {
    save_tree(folder.path() / "state", tensors);
    return load_torch_state(folder.path() / "state", tx, zeros({"w"}), options);
  };
  CHECK_REFUSED(load(adam(0.1), {{"v.exp_avg", 1.0}}), "load_torch_state", "'v.exp_avg'", "'w.exp_avg'");
  CHECK_REFUSED(load(adam(0.1), {{"w.exp_avg", 1.0}, {"w.step", 1.0}}), "no tensor 'w.exp_avg_sq'");
  CHECK_REFUSED(load(adam(0.1), {{"w.step", 1.0}}), "no tensor 'w.exp_avg'");
  CHECK_REFUSED(load(adagrad(0.1), {{"w.sum", vec({1})}, {"w.step", 1.0}}), "'w.sum'", "f32[1]");
  CHECK_REFUSED(load(adagrad(0.1), {{"w.sum", 1.0}, {"w.step", -1.0}}), "'w.step'", "-1");

  const Tx scheduled = sgd(ramp(), {.momentum = 0.5});
  CHECK_REFUSED(load(scheduled, {{"w.momentum_buffer", 1.0}}), "option steps");
  CHECK(load(scheduled, {{"w.momentum_buffer", 1.0}}, {.steps = 9}).find<ScaleByScheduleState>().count == 9);
  const Tx momentum = sgd(1, {.momentum = 0.5});
  for (const Tx& counts :
       {Tx(scale_by_schedule(ramp())), Tx(add_decayed_weights(ramp())), Tx(add_noise(1, 0))})
    CHECK_REFUSED(load(chain(counts, momentum), {{"w.momentum_buffer", 1.0}}), "option steps");
  CHECK_NOTHROW(
      load(chain(add_decayed_weights(0.1), multi_steps(momentum, 2)), {{"w.momentum_buffer", 1.0}}));
}

TEST_CASE("seeded noise and scheduled decay go on after PyTorch's form") {
  const Folder folder;
  const std::filesystem::path file = folder.path() / "state";
  const Tx tx = GENERATE(dpsgd(1, 1, 1, 7, {.momentum = 0.5}),
                         Tx(chain(add_noise(1, 0), adamw(0.1, {.weight_decay = ramp()}))));
  const Tree grads = tx.init(vec({0})).find_all<AddNoiseState>().empty() ? array({1, 1}, {0}) : vec({0});
  SteadyRun run(tx, vec({1}));
  for (int step = 0; step < 2; ++step) tx.step(run.params, grads, run.state);
  save_torch_state(file, tx, run.params, run.state);
  const State loaded = load_torch_state(file, tx, run.params, {.steps = 2});
  CHECK(tx.update(grads, loaded, run.params).first == tx.update(grads, run.state, run.params).first);
}

TEST_CASE("what PyTorch's form leaves out is reported on both sides") {
  const Folder folder;
  const std::filesystem::path file = folder.path() / "state";
  const SteadyRun run = SteadyRun(chain(scale_by_adam(), scale(-1), params_ema(0.9)), zeros({"w"})).step();
  const std::vector<std::string> averages{"2/count", "2/total_weight", "2/ema/w"};
  CHECK(save_torch_state(file, run.tx, run.params, run.state).dropped == averages);
  TransferReport report;
  load_torch_state(file, run.tx, run.params, {.report = &report});
  CHECK(report.fresh == averages);
}

}  // namespace
}  // namespace optx::test
