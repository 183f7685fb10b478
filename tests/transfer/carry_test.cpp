// carry_state: counts follow their leaves, and moments their meaning.
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;

SteadyRun carried(const SteadyRun& old, const Tx& tx, const Tree& params) {
  SteadyRun run(tx, params);
  carry_state(old.state, run.state);
  return run;
}

Tx by_name(const std::vector<Group>& groups) {
  return multi_transform(groups, [](const LeafInfo& leaf) { return Label(leaf.path); });
}

/// A user's wrapper that shares the state of its inner transformation.
template <class S>
Tx forwarded(const Transformation<S>& inner) {
  return Transformation<S>([=](const TreeView& params) { return inner.init(params); },
                           [=](Updates& updates, S& state) { inner.apply(updates, state); });
}

struct CallsState {
  std::int64_t count = 0;
  OPTX_STATE(CallsState, count)
};

struct OwnTraceState {
  Tree trace{};
  StateLedger ledger{};
  OPTX_STATE(OwnTraceState, holds::mean(trace))
};

TEST_CASE("a new group starts its schedule, and an old one goes on") {
  const auto make = GENERATE(
      +[](const Schedule& rate) { return adam(rate); }, +[](const Schedule& rate) { return sgd(rate); });
  const Tx old_tx = GENERATE_COPY(make(ramp()), by_name({{"head", make(ramp())}}));
  const SteadyRun old = SteadyRun(old_tx, zeros({"head"})).step(500);
  const Schedule warm_up = warmup_cosine_decay_schedule(0, 1e-3, 10, 200);
  SteadyRun run =
      carried(old, by_name({{"head", make(ramp())}, {"lora", make(warm_up)}}), zeros({"head", "lora"}));
  check_values(run.step(11).params, {-5.555, -0.0055});
}

TEST_CASE("counts follow their leaves when groups are renamed, swapped or merged") {
  const Tx late = conditionally_mask(adam(ramp()), [](std::int64_t step) { return step >= 60; });
  const Tree start = zeros({"body", "head"});
  const SteadyRun old = SteadyRun(by_name({{"body", late}, {"head", adam(ramp())}}), start).step(100);
  for (const auto& [for_body, for_head] : {std::pair("slow", "fast"), std::pair("head", "body")}) {
    const Tx tx = multi_transform({{for_body, adam(ramp())}, {for_head, adam(ramp())}},
                                  {{"body", for_body}, {"head", for_head}});
    check_values(carried(old, tx, start).step().params, {-0.04, -0.1});
  }
  check_values(carried(old, adam(0.5), start).step().params, {-0.5, -0.5});
}

TEST_CASE("a count of a user's own follows its leaves too, and may be any number") {
  const Transformation<CallsState> calls([](const TreeView&) { return CallsState{}; },
                                         [](Updates&, CallsState& state) { --state.count; });
  const SteadyRun old = SteadyRun(by_name({{"a", calls}}), zeros({"a"})).step(3);
  const Tx tx = multi_transform({{"a", calls}, {"z", calls}}, {{"a", "z"}, {"b", "a"}});
  const SteadyRun run = carried(old, tx, zeros({"a", "b"}));
  CHECK(run.state["z"].as<CallsState>().count == -3);
  CHECK(run.state["a"].as<CallsState>().count == 0);
}

TEST_CASE("a schedule goes on when it moves into or out of inject_hyperparams") {
  const Tx injected =
      inject_hyperparams([](const Hyperparams& h) { return adam(h["rate"]); }, {{"rate", ramp()}});
  const Tree start = zeros({"w"});
  check_values(carried(SteadyRun(adam(ramp()), start).step(100), injected, start).step().params, {-0.1});
  check_values(carried(SteadyRun(injected, start).step(100), adam(ramp()), start).step().params, {-0.1});
  check_values(carried(SteadyRun(prodigy(ramp()), start).step(100), sgd(ramp()), start).step().params,
               {-0.1});
}

TEST_CASE("a state that was carried into can be carried on") {
  const Tx tx = sam(sgd(ramp()), sgd(0.1), {.opaque_mode = true});
  SteadyRun old(tx, zeros({"w"}));
  old.state.find<ScaleByScheduleState>().count = 7;
  CHECK(carried(carried(old, tx, old.params), tx, old.params).state == old.state);
}

TEST_CASE("a leaf that was frozen takes steps of the rate") {
  const Tree start = zeros({"early", "late"});
  const SteadyRun frozen =
      SteadyRun(selective_transform(adam(1e-3), select({.include = {"late"}})), start).step(600);
  SteadyRun run = carried(frozen, adam(1e-3), start);
  CHECK(run.state.find<ScaleByAdamState>().count == 600);
  for (int step = 0; step < 20; ++step) CHECK(run.next_move("late") == Approx(-1e-3).epsilon(1e-6));
}

TEST_CASE("moments of another meaning or other units stay fresh") {
  const Tx momentum = sgd(0.001, {.momentum = 0.9});
  const Tx own_rate = stateless_with_tree_map([](auto u) { return -0.001 * u; });
  const std::pair<Tx, Tx> changes[] = {{adamax(0.1), adam(0.1)},
                                       {chain(trace(0.9), own_rate), chain(own_rate, trace(0.9))},
                                       {momentum, chain(own_rate, trace(0.9))},
                                       {momentum, chain(scale(-0.001), forwarded(trace(0.9)))},
                                       {adopt(0.1), adam(0.1)},
                                       {yogi(0.1), adamw(0.1)},
                                       {adam(0.1), adamax(0.1)},
                                       {momentum, rmsprop(0.001, {.momentum = 0.9})},
                                       {momentum, lars(0.001)},
                                       {lars(0.001), momentum},
                                       {momentum, chain(scale(-0.001), trace(0.9))},
                                       {chain(scale(-1), scale_by_adam()), adam(0.1)},
                                       {signum(0.1), adafactor(0.1, {.momentum = 0.9})}};
  const Tree start{{"w", 1.0}};
  for (const auto& change : changes) {
    CAPTURE(&change - changes);
    const SteadyRun old = SteadyRun(change.first, start).step(100, 0.01);
    CHECK(carried(old, change.second, start).next_move("w", 0.01) ==
          SteadyRun(change.second, start).next_move("w", 0.01));
  }
}

TEST_CASE("moments of one meaning are carried, whatever else changes") {
  const Tx resetting = chain(scale(-0.1), lookahead(trace(0.9), 2, 0.5, {.reset_state = true}));
  const std::pair<Tx, Tx> changes[] = {
      {adam(0.1), chain(clip_by_global_norm(1), add_decayed_weights(0.1), lamb(0.01))},
      {adam(0.1), dynamic_loss_scale(multi_steps(radam(0.01), 2))},
      {adopt(0.1), adopt(0.01)},
      {adam(0.1),
       chain(stateless_with_tree_map([](auto u) { return min(u, 1.0); }), scale_per_leaf(0.5), adam(0.1))},
      {sgd(0.1, {.momentum = 0.9}), chain(forwarded(trace(0.9)), scale(-0.1))},
      {resetting, resetting},
      {sgd(0.1, {.momentum = 0.9}), master_weights(sgd(ramp(), {.momentum = 0.5}))},
      {rmsprop(0.1, {.momentum = 0.9}), rmsprop(1, {.momentum = 0.9})},
      {chain(scale(-1), scale_by_rms()), rmsprop(0.1)}};
  for (const auto& change : changes) {
    CAPTURE(&change - changes);
    State state = change.second.init(zeros({"w"}));
    const CarryReport report = carry_state(SteadyRun(change.first, zeros({"w"})).step(3).state, state);
    CHECK(
        std::ranges::none_of(report.dropped, [](const std::string& place) { return place.ends_with("/w"); }));
  }
}

TEST_CASE("a leaf is carried whole or not at all") {
  const Tree start{{"w", Tensor::full(DType::f32, {4, 4}, 1)}};
  const SteadyRun old = SteadyRun(scale_by_factored_rms({.min_dim_size_to_factor = 2}), start).step(50);
  const Tree grown{{"w", Tensor::full(DType::f32, {6, 4}, 1)}};
  CHECK(carried(old, old.tx, grown).state == old.tx.init(grown));
}

TEST_CASE("a user's state with a ledger is told the units of its updates") {
  const Transformation<OwnTraceState> own(
      [](const TreeView& params) { return OwnTraceState{state_like(params)}; },
      [](Updates& updates, OwnTraceState& state) {
        updates.map([](auto g, auto& sum) { return sum += g; }, state.trace);
      });
  const SteadyRun old = SteadyRun(chain(own, scale(-1)), zeros({"w"})).step(3);
  CHECK(carried(old, chain(clip(1), own, scale(-2)), zeros({"w"})).step()["w"] == -8);
  CHECK(carried(old, chain(scale(-2), own), zeros({"w"})).step()["w"] == -2);
}

}  // namespace
}  // namespace optx::test
