// What a wrapper asks reaches the transformations inside it, and no others.
#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;

struct HolderState {
  State inner;
  OPTX_STATE(HolderState, inner)
};

DType dtype_of_new_moments(const TreeView& params) {
  return State(adam(0.1).init(params)).find<ScaleByAdamState>().mu["w"].tensor().dtype();
}

Tree large_zeros() { return {{"w", Tensor::zeros(DType::f32, {8192})}}; }

TEST_CASE("an optimizer that is made in a callback is not quantized") {
  std::vector<DType> seen;
  const auto look = [&](const TreeView& tree) {
    seen.push_back(dtype_of_new_moments(tree));
    return Tree(0.0);
  };
  const Tx callback = stateless([&](Tree updates, const std::optional<TreeView>& params) {
    look(*params);
    return updates;
  });
  SteadyRun(quantized_state(chain(adam(0.1), callback, snapshot("look", look))), large_zeros()).step();
  CHECK(seen == std::vector(3, DType::f32));
}

TEST_CASE("a wrapper that calls update steps 8-bit state as one that calls apply") {
  const Tx inner = adam(0.1);
  const auto wrapper = [&](bool applies) {
    const Transformation<HolderState> holder(
        [=](const TreeView& params) { return HolderState{inner.init(params)}; },
        [=](Updates& updates, HolderState& state) {
          if (applies) return inner.apply(updates, state.inner);
          auto [result, next] = inner.update(updates.to_tree(), state.inner);
          state.inner = std::move(next);
          updates.assign(std::move(result));
        });
    SteadyRun run(quantized_state(holder), large_zeros());
    for (int step = 0; step < 3; ++step)
      run.tx.step(run.params, Tree{{"w", uniform({8192}, step)}}, run.state);
    return run;
  };
  SteadyRun run = wrapper(false);
  CHECK(run.state.find<ScaleByAdamState>().mu["w"].tensor().dtype() == DType::q8);
  CHECK(identical_bits(run.state, wrapper(true).state));
  CHECK_REFUSED(inner.update(large_zeros(), run.state.find<HolderState>().inner), "outside quantized_state");
}

TEST_CASE("a later init does not change how an earlier state is stepped") {
  const Tx polyak = polyak_sgd();
  const Transformation<HolderState> holder(
      [=](const TreeView& params) {
        return HolderState{(params.contains("w") ? polyak : Tx(sgd(1))).init(params)};
      },
      [=](Updates& updates, HolderState& state) { polyak.apply(updates, state.inner); });
  SteadyRun run(chain(scale_by_adam(), holder), zeros({"w"}));
  run.tx.init(zeros({"other"}));
  const State before = run.state;
  CHECK_REFUSED(run.step(), "'value'");
  CHECK(identical_bits(run.state, before));
}

TEST_CASE("a swap changes only the checkpoints of its own state") {
  SteadyRun run = SteadyRun(chain(sgd(1), params_ema(0.5)), zeros({"w"})).step(2);
  const Folder folder;
  const SwapInAverages swapped(run.params, run.state);
  save_checkpoint(folder.path() / "own", run.params, State(run.state));
  save_checkpoint(folder.path() / "other", run.params, sgd(1).init(run.params));
  check_values(load_tree(folder.path() / "own")["params"], {-2});
  check_values(load_tree(folder.path() / "other")["params"], {-5.0 / 3});
}

}  // namespace
}  // namespace optx::test
