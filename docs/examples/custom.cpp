// The code of custom.md.
#include <cassert>
#include <optx/optx.hpp>

namespace {

struct CautiousState {
  optx::Tree trace;
  OPTX_STATE(CautiousState, trace)
};

// Momentum that waits wherever the gradient disagrees with it.
optx::Transformation<CautiousState> cautious_trace(double decay) {
  const auto rule = [decay](auto gradient, auto& trace) {
    trace = gradient + decay * trace;
    return where(trace * gradient > 0.0, trace, 0.0);
  };
  return {[](const optx::TreeView& params) { return CautiousState{optx::state_like(params)}; },
          [rule](optx::Updates& updates, CautiousState& state) { updates.map(rule, state.trace); },
          {.name = "cautious_trace"}};
}

struct BestLossState {
  double best = 1e300;
  OPTX_STATE(BestLossState, best)
};

// Shrinks the updates by how much worse the loss is than the best so far.
optx::Transformation<BestLossState> scale_by_best_loss() {
  return optx::from_trees([](const optx::TreeView&) { return BestLossState{}; },
                          [](const optx::Tree& updates, BestLossState& state,
                             const std::optional<optx::TreeView>&, const optx::ExtraArgs& extra) {
                            state.best = std::min(state.best, extra.number("loss"));
                            return optx::scale(updates, state.best / extra.number("loss"));
                          },
                          {.name = "scale_by_best_loss", .extra_args = {"loss"}});
}

struct HighestState {
  optx::Tree highest;
  OPTX_STATE(HighestState, optx::holds::parameters(highest))
};

// The highest value that each parameter has had.
optx::Transformation<HighestState> track_highest() {
  const auto rule = [](auto update, auto param, auto& highest) {
    highest = max(highest, param + update);
    return update;
  };
  return {[](const optx::TreeView& params) { return HighestState{params.to_tree()}; },
          [rule](optx::Updates& updates, HighestState& state) {
            updates.when_final([&](optx::Updates& last) { last.map(rule, optx::parameters, state.highest); });
          },
          {.name = "track_highest", .needs_params = true}};
}

}  // namespace

int main() {
  optx::Tree params = xt::zeros<float>({2});
  const optx::Tree grads = xt::xarray<float>{4, 4};
  auto tx = optx::chain(cautious_trace(0.5), scale_by_best_loss(), optx::scale(-1));
  auto state = tx.init(params);
  tx.step(params, grads, state, {{"loss", 1.0}});

  tx.step(params, xt::xarray<float>{2, -1}, state, {{"loss", 2.0}});
  assert((params.tensor().to_vector() == std::vector<double>{-6, -4}));

  optx::Tree weight = 1.0F;
  auto tracked = optx::chain(track_highest(), optx::scale(0.5));
  auto tracked_state = tracked.init(weight);
  tracked.step(weight, optx::Tree(4.0F), tracked_state);
  assert(std::get<0>(tracked_state).highest == optx::Tree(3.0F));
}
