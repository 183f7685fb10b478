// Stages that must see the final update, with other stages after them.
#include <cmath>
#include <numeric>

#include "support/run.hpp"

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

/// Keeps where the update takes the parameters.
Tx users_observer() {
  const auto look = [](Updates& updates, SeenState& state) {
    updates.when_final([&state](Updates& final) {
      final.map([](auto u, auto p, auto& position) { return position = p + u, u; }, parameters,
                state.position);
    });
  };
  return Transformation<SeenState>([](const TreeView& params) { return SeenState{state_like(params)}; }, look,
                                   {.needs_params = true});
}

Tx users_decay() {
  const auto decay = [](Updates& updates, PassState&) {
    updates.map([](auto u, auto p) { return u - 0.125 * p; }, parameters);
  };
  return Transformation<PassState>([](const TreeView&) { return PassState{}; }, decay,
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
                          stateless_with_tree_map([](auto u) { return 0.25 * u; }),
                          users_decay(),
                          from_trees([](const TreeView&) { return PassState{}; },
                                     [](const Tree& u, auto&, auto&) { return scale(u, 0.25); })};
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

TEST_CASE("a function of trees that may be a factor or a bound acts as if inside, or is refused") {
  const Tx later = stateless([](const Tree& u, const std::optional<TreeView>&) { return scale(u, 0.25); });
  for (const std::size_t i : {0, 1, 2, 3, 5})
    CHECK((Outcome(chain(kWrappers[i](adam(0.1)), later)) == Outcome(kWrappers[i](chain(adam(0.1), later)))));
  CHECK_REFUSED(Outcome(chain(schedule_free_sgd(0.1), later)), "stateless", "inside schedule_free", "'half'");
  CHECK_NOTHROW(Outcome(schedule_free(chain(sgd(0.1), later), 0.1)));
}

TEST_CASE("a bound after a move holds") {
  const Tx own_bound = stateless([](const Tree& u, const std::optional<TreeView>& params) {
    return add(projection_non_negative(add(params.value(), u)), params.value(), -1);
  });
  SteadyRun own(chain(lookahead(sgd(0.1), 2, 0.5), own_bound), {{"w", 0.25}});
  for (int step = 0; step < 20; ++step) CHECK(own.step()["w"] >= 0);
  for (const Tx& bound : {Tx(keep_params_nonnegative()), Tx(chain(keep_params_nonnegative(), zero_nans()))}) {
    SteadyRun run(chain(schedule_free(sgd(0.1), 0.1), bound), {{"w", 0.25}});
    CHECK(run.step(7)["w"] == 0);
  }
}

TEST_CASE("master weights, rounding and clipping see a later stage on calls that skip them") {
  const Tx decay = chain(scale(-1), add_decayed_weights(1e-3), scale(-1));
  const auto never = [](std::int64_t) { return false; };
  for (const Wrap& skipping :
       std::vector<Wrap>{[](const Tx& inner) -> Tx { return multi_steps(inner, 4); },
                         [&](const Tx& inner) -> Tx { return conditionally_mask(inner, never); }}) {
    for (const Tx& keeper : {Tx(master_weights(sgd(0))), Tx(master_weights(sgd(0), {.extra_bits = 8})),
                             Tx(stochastic_rounding(sgd(0)))}) {
      const Values values =
          flat(SteadyRun(chain(skipping(keeper), decay), {{"w", half(1, 1024)}}).step(400).params);
      CHECK(std::accumulate(values.begin(), values.end(), 0.0) / 1024 ==
            Approx(std::pow(0.999, 400)).margin(0.005));
    }
    SteadyRun growing(chain(skipping(clip_variables(sgd(0), Axes{}, 2)), add_decayed_weights(0.5)),
                      {{"w", 1.0}});
    CHECK(growing.step(3)["w"] == 2);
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
    for (const Tx& tx : {Tx(chain(wrap(sgd(0.5)), users_observer())),
                         Tx(chain(wrap(sgd(0.5)), scale(0.5), users_observer())),
                         Tx(chain(users_observer(), wrap(sgd(0.5)), scale(0.5)))}) {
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

TEST_CASE("a leaf that an earlier link freezes stays as it is") {
  const Mask frozen = select({.include = {"frozen"}});
  const Tx decaying = chain(add_noise(1, 0), adamw(0.125, {.weight_decay = 0.5}));
  for (const Wrap& wrap : std::span(kWrappers).first(5)) {
    for (const Tx& tx : {Tx(chain(freeze(frozen), wrap(decaying))),
                         wrap(chain(multi_steps(selective_transform(clip(1), frozen), 2), decaying))}) {
      const SteadyRun run = SteadyRun(tx, {{"frozen", half(3)}, {"w", half(3)}}).step(4);
      CHECK((run["frozen"] == 3 && run["w"] < 3));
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
