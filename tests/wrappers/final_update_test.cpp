// Stages that must see the final update, with other stages after them.
#include <numeric>

#include "state/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;
using Wrap = std::function<Tx(const Tx&)>;

struct PassState {
  State inner{};
  OPTX_STATE(PassState, inner)
};

Tx users_wrapper(const Tx& inner, bool flushes = false) {
  return Transformation<PassState>([=](const TreeView& params) { return PassState{inner.init(params)}; },
                                   [=](Updates& updates, PassState& state) {
                                     inner.apply(updates, state.inner);
                                     updates.norm();
                                     if (!flushes) return;
                                     updates.flush();
                                     state.inner = State(state.inner);
                                   });
}

struct SeenState {
  Tree position{};
  OPTX_STATE(SeenState, position)
};

/// Keeps where the update would take the parameters.
Tx users_observer(bool waits) {
  const auto look = [](Updates& updates, SeenState& state) {
    updates.map([](auto u, auto p, auto& position) { return position = p + u, u; }, parameters,
                state.position);
  };
  return Transformation<SeenState>(
      [](const TreeView& params) { return SeenState{state_like(params)}; },
      [=](Updates& updates, SeenState& state) {
        if (!waits) return look(updates, state);
        updates.when_final([&state, look](Updates& final) { look(final, state); });
      },
      {.needs_params = true});
}

const std::vector<Wrap> kWrappers{
    [](const Tx& inner) -> Tx { return master_weights(inner); },
    [](const Tx& inner) -> Tx { return stochastic_rounding(inner); },
    [](const Tx& inner) -> Tx { return chain(inner, params_ema(0.5)); },
    [](const Tx& inner) -> Tx { return lookahead(inner, 2, 0.5); },
    [](const Tx& inner) -> Tx { return schedule_free(inner, 0.1); },
    [](const Tx& inner) -> Tx { return clip_variables(inner, Axes{-1}, 0.75); }};

struct Outcome {
  explicit Outcome(const Tx& tx) : state(tx.init(params)) {
    for (unsigned step = 0; step < 5; ++step) {
      Tree grads{{"half", uniform({3, 70}, step)},
                 {"table", rows_of({step % 4, 1}, uniform({2, 5}, step), 4)}};
      if (step == 2) grads["half"] = absent;
      tx.step(params, grads, state);
    }
  }

  bool operator==(const Outcome& other) const {
    const auto averages = state.find_all<ParamsEmaState>();
    return params == other.params &&
           (averages.empty() || averages[0]->ema == other.state.find<ParamsEmaState>().ema);
  }

  Tree params{{"half", uniform({3, 70}, 7, DType::bf16)}, {"table", uniform({4, 5}, 8)}};
  State state;
};

TEST_CASE("a stage after one that must see the final update acts as if it were inside") {
  const Tx followers[] = {scale_per_leaf({{"half", 0.125}, {"table", 2}}),
                          add_decayed_weights(0.125),
                          clip_by_global_norm(0.25),
                          masked(scale(0.25), {{"half", true}, {"table", false}}),
                          multi_steps(trace(0.5), 2),
                          stateless_with_tree_map([](auto u) { return 0.25 * u; })};
  const Tx inner = adam(0.1);
  for (const Wrap& wrap : kWrappers) {
    for (const Tx& later : followers) {
      CAPTURE(&wrap - kWrappers.data(), &later - followers);
      const Outcome expected(wrap(chain(inner, later)));
      CHECK((Outcome(chain(wrap(inner), later)) == expected));
      CHECK((Outcome(named_chain({{"z", apply_if_finite(wrap(inner), 1)}, {"a", later}})) == expected));
      CHECK((Outcome(chain(multi_transform({{0, users_wrapper(wrap(inner))}}, 0), later)) == expected));
    }
  }
}

TEST_CASE("master weights, rounding and averages wait for a function of trees too") {
  const Tx later = stateless([](const Tree& u, const std::optional<TreeView>&) { return scale(u, 0.25); });
  for (const Wrap& wrap : std::span(kWrappers).first(3))
    CHECK((Outcome(chain(wrap(adam(0.1)), later)) == Outcome(wrap(chain(adam(0.1), later)))));
}

TEST_CASE("a bound after a move holds") {
  const Tx own_bound = stateless([](const Tree& u, const std::optional<TreeView>& params) {
    return add(projection_non_negative(add(params.value(), u)), params.value(), -1);
  });
  for (const Tx& bound :
       {own_bound, Tx(keep_params_nonnegative()), Tx(chain(keep_params_nonnegative(), zero_nans()))}) {
    SteadyRun run(chain(schedule_free(sgd(0.1), 0.1), bound), {{"w", 0.25}});
    CHECK(run.step(7)["w"] == 0);
  }
}

TEST_CASE("half-typed weights take a scaled step that is below their spacing") {
  for (const double factor : {0.1, 0.5, 0.8}) {
    SteadyRun run(chain(master_weights(adam(1e-3)), scale_per_leaf(factor)), {{"w", half(1)}});
    CHECK(run.step(500)["w"] == Approx(1 - factor / 2).margin(0x1p-9));
  }
  SteadyRun run(chain(stochastic_rounding(adam(1e-3)), scale(0.1)), {{"w", half(1, 4096)}});
  const Values values = flat(run.step(500).params);
  CHECK(std::accumulate(values.begin(), values.end(), 0.0) / 4096 == Approx(0.95).margin(0.002));
}

TEST_CASE("averages and master weights see the moves of the wrappers around them") {
  for (const Wrap& wrap : std::span(kWrappers).subspan(3)) {
    CAPTURE(&wrap - kWrappers.data());
    CHECK((Outcome(wrap(chain(adam(0.1), params_ema(0.5)))) ==
           Outcome(chain(wrap(adam(0.1)), params_ema(0.5)))));
    CHECK((Outcome(wrap(master_weights(adam(0.1)))) == Outcome(master_weights(wrap(adam(0.1))))));
    CHECK((Outcome(wrap(stochastic_rounding(adam(0.1)))) == Outcome(stochastic_rounding(wrap(adam(0.1))))));
  }
}

TEST_CASE("a stage that only looks sees where the parameters end up") {
  for (const Wrap& wrap : kWrappers) {
    CAPTURE(&wrap - kWrappers.data());
    for (const Tx& tx : {Tx(chain(wrap(sgd(0.5)), users_observer(false))),
                         Tx(chain(wrap(sgd(0.5)), scale(0.5), users_observer(false))),
                         Tx(chain(users_observer(true), wrap(sgd(0.5)), scale(0.5)))}) {
      SteadyRun run = SteadyRun(tx, {{"w", vec({1})}}).step(2);
      CHECK(run.state.find<SeenState>().position == run.params);
    }
  }
  SteadyRun bounded(chain(master_weights(sgd(0.3)), keep_params_nonnegative()), {{"w", half(1)}});
  CHECK(bounded.step(4)["w"] == 0);
}

TEST_CASE("a leaf that a later link freezes stays as it is") {
  for (const Wrap& wrap : kWrappers) {
    CAPTURE(&wrap - kWrappers.data());
    const Tree start{{"frozen", vec({3})}, {"w", vec({0.5})}};
    SteadyRun run =
        SteadyRun(chain(wrap(sgd(0.125)), freeze(select({.include = {"frozen"}}))), start).step(4);
    CHECK((run["frozen"] == 3 && run["w"] < 0.5));

    const SteadyRun moving = SteadyRun(wrap(sgd(0.125)), start).step(3);
    const Transformation<EmptyState> users_stop([](const TreeView&) { return EmptyState{}; },
                                                [](Updates& updates, EmptyState&) { updates.set_to_zero(); });
    for (const Tx& stop : {Tx(freeze(true)), Tx(users_stop)}) {
      SteadyRun stopped(chain(moving.tx, stop), moving.params);
      carry_state(moving.state, stopped.state);
      CHECK(stopped.step(3).params == moving.params);
    }
  }
}

TEST_CASE("a user's wrapper that flushes may replace its inner state") {
  for (const Wrap& wrap : kWrappers) {
    CAPTURE(&wrap - kWrappers.data());
    CHECK((Outcome(users_wrapper(wrap(adam(0.1)), true)) == Outcome(wrap(adam(0.1)))));
  }
}

}  // namespace
}  // namespace optx::test
