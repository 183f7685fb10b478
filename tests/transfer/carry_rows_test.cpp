// carry_state with rows and resets.
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;
using Indices = std::vector<std::int64_t>;

SteadyRun trained(const Tx& tx, const Tree& params, int steps = 3) {
  SteadyRun run(tx, params);
  for (int step = 0; step < steps; ++step) {
    const Tree grads = map(
        params, [&](const std::string&, const TensorView& leaf) { return uniform(leaf.shape(), step + 1); });
    tx.step(run.params, grads, run.state);
  }
  return run;
}

Tree moved(const Tree& tree, const Indices& from, std::int64_t axis = 0) {
  return map(tree,
             [&](const std::string&, const TensorView& leaf) { return remap(leaf, from, {.axis = axis}); });
}

bool lists(const std::vector<std::string>& places, const char* place) {
  return std::ranges::count(places, place) == 1;
}

struct HitsState {
  Tree hits{};
  Tree total{};
  OPTX_STATE(HitsState, unmirrored(hits), unmirrored(total))
};

TEST_CASE("moments follow the indices of any axes") {
  const SteadyRun old = trained(adam(0.1), {{"w", uniform({3, 2, 4}, 0)}});
  const Indices rows{2, -1, 0, 0}, last{3, -1, 1};
  SteadyRun run(adam(0.1), moved(moved(old.params, rows), last, 2));
  const CarryReport report = carry_state(
      old.state, run.state,
      {.rows = {{.pattern = "w", .indices = rows}, {.pattern = "", .indices = last, .axis = -1}}});
  CHECK(report.fresh.empty());
  CHECK(run.state.find<ScaleByAdamState>().count == 3);
  CHECK(run.state.find<ScaleByAdamState>().nu ==
        moved(moved(old.state.find<ScaleByAdamState>().nu, rows), last, 2));
}

TEST_CASE("a new row keeps what init gave it, and all rows may go") {
  const SteadyRun old = SteadyRun(adagrad(0.1, {.initial_accumulator_value = 5}), vec({0, 0})).step();
  SteadyRun run(old.tx, vec({0, 0, 0})), none(old.tx, vec({}));
  carry_state(old.state, run.state, {.rows = {{.pattern = "", .grows = true}}});
  check_values(run.state.find<ScaleByRssState>().sum_of_squares, {6, 6, 5});
  CHECK(carry_state(old.state, none.state, {.rows = {{.pattern = ""}}}).fresh.empty());
}

TEST_CASE("8-bit state follows its rows, on any number of threads") {
  const Tx tx = GENERATE(Tx(quantized_state(adam(0.1))), Tx(quantized_state(lazy_rows(adam(0.1)))));
  const SteadyRun old = trained(tx, uniform({30'000, 7}, 0));
  Indices from;
  for (std::int64_t row = 0; row < 33'000; ++row) from.push_back(row % 10 == 0 ? -1 : row * 7 % 30'000);
  const ThreadCount threads(3);
  SteadyRun run(tx, moved(old.params, from));
  carry_state(old.state, run.state, {.rows = {{.pattern = "", .indices = from}}});
  const Tree& got = run.state.find<ScaleByAdamState>().mu;
  const Tree wide = moved(cast(old.state.find<ScaleByAdamState>().mu, DType::f32), from);
  CHECK(got == Tree(Tensor(wide.tensor(), got.tensor().dtype())));
}

TEST_CASE("an excluded leaf starts like a new one, and the schedule goes on") {
  const SteadyRun old = SteadyRun(adam(ramp()), zeros({"opacity"})).step(100, -1);
  SteadyRun run(old.tx, old.params);
  CHECK(lists(carry_state(old.state, run.state, {.exclude = {"opacity"}}).fresh, "0/mu/opacity"));
  CHECK(run.next_move("opacity") == Approx(-0.1));
}

TEST_CASE("rows that are half accumulated follow, with their marks") {
  const Tx tx = multi_steps(lazy_rows(adamw(1, {.weight_decay = 1})), 2);
  SteadyRun old(tx, vec({1, 1, 1})), run(tx, vec({1, 1, 1, 1}));
  tx.step(old.params, rows_of({2}, vec({1}), 3), old.state);
  carry_state(old.state, run.state, {.rows = {{.pattern = "", .indices = {2, -1, 0, 2}}}});
  tx.step(run.params, rows_of({}, vec({}), 4), run.state);
  check_values(run.params, {-1, 1, 1, -1}, 1e-4);
}

TEST_CASE("Adafactor's factor of the rows follows them, and the other takes a first step") {
  const Tx tx = scale_by_factored_rms({.min_dim_size_to_factor = 2});
  const SteadyRun old = SteadyRun(tx, {{"w", Tensor::zeros(DType::f32, {3, 4})}}).step(200);
  SteadyRun run(tx, {{"w", Tensor::zeros(DType::f32, {5, 4})}});
  // The rows become the longest axis, so the factors swap names.
  const CarryReport report =
      carry_state(old.state, run.state, {.rows = {{.pattern = "", .indices = {0, 1, 2, 2, 0}}}});
  check_values(run.state.as<FactoredState>().v_col, {1, 1, 1, 1, 1}, 1e-4);
  CHECK(lists(report.fresh, "v_row/w"));
  CHECK(run.next_move("w") == Approx(1).epsilon(1e-3));
}

TEST_CASE("a leaf whose state mixes its rows starts afresh") {
  const Tx tx = GENERATE(Tx(scale_by_lbfgs()), Tx(scale_by_distance_over_gradients()));
  const SteadyRun old = trained(tx, {{"w", uniform({3}, 0)}});
  SteadyRun run(tx, moved(old.params, {2, 0})), fresh = run;
  CHECK(carry_state(old.state, run.state, {.rows = {{.pattern = "w", .indices = {2, 0}}}}).carried.empty());
  CHECK(run.step(2).params == fresh.step(2).params);
}

TEST_CASE("a user's field follows if it has the rows") {
  const Tx tx = chain(
      adam(0.1), Transformation<HitsState>(
                     [](const TreeView& params) {
                       const std::size_t rows = params["w"].tensor().shape()[0];
                       return HitsState{{{"w", {{"seen", Tensor::zeros(DType::i64, {rows})}}}}, {{"w", 0.0}}};
                     },
                     [](Updates&, HitsState&) {}));
  SteadyRun old(tx, {{"w", uniform({2, 3}, 0)}}), run(tx, old.params);
  old.state.find<HitsState>() = {{{"w", {{"seen", Indices{4, 5}}}}}, {{"w", 9.0}}};
  carry_state(old.state, run.state, {.rows = {{.pattern = "^w$", .indices = {1, 0}}}});
  check_values(run.state.find<HitsState>().hits, {5, 4});
  check_values(run.state.find<HitsState>().total, {0});
}

TEST_CASE("no copy of the parameters pulls back a row that has new values") {
  const Tx tx = GENERATE(Tx(lookahead(sgd(0.01), 2, 0.5)), Tx(schedule_free_sgd(0.01)),
                         Tx(master_weights(sgd(0.01))), Tx(chain(sgd(0.01), params_ema(0.9))),
                         Tx(chain(sgd(0.01), params_ema(0.1, {.debias = false}))));
  const bool knows_old = GENERATE(false, true);
  const SteadyRun old = SteadyRun(tx, {{"mean", half(1, 2)}, {"size", half(1, 2)}}).step(3);
  // The halves of row 1 differ only in their means. With the old values, a change of row 0 is seen too.
  Tree params = moved(old.params, {0, 1, 1, -1});
  params["mean"] = vec({old["mean"], 40, 50, 60}, DType::bf16);
  params["size"] = vec({knows_old ? 30 : old["size"], 70, 70, 80}, DType::bf16);
  SteadyRun run(tx, params);
  CarryOptions options{.rows = {{.pattern = "", .indices = {0, 1, 1, -1}}}};
  if (knows_old) options.old_params = old.params;
  carry_state(old.state, run.state, options);
  CHECK(allclose(run.step(3, 0).params, params, 0.02, 0.05));
  if (run.state.find_all<ParamsEmaState>().empty()) return;
  const SwapInAverages averages(run.params, run.state);
  CHECK(allclose(run.params, params, 0.02, 0.05));
}

TEST_CASE("slow weights follow rows that only move or are cloned") {
  const SteadyRun old = trained(lookahead(sgd(0.1), 5, 0.5), uniform({3, 2}, 0));
  SteadyRun run(old.tx, moved(old.params, {2, 2, 0}));
  CarryOptions options{.rows = {{.pattern = "", .indices = {2, 2, 0}}}};
  if (GENERATE(false, true)) options.old_params = old.params;
  carry_state(old.state, run.state, options);
  CHECK(run.state.as<LookaheadState>().slow == moved(old.state.as<LookaheadState>().slow, {2, 2, 0}));
}

TEST_CASE("between two rounds, a row with a new value is seen without the old parameters") {
  const Tx tx =
      GENERATE(Tx(lookahead(sgd(0.01), 2, 0.5)), Tx(chain(lookahead(sgd(0.01), 2, 0.5), params_ema(0.9))));
  const Indices from = GENERATE(Indices{2, 0}, Indices{0, 1, 2});
  const SteadyRun old = trained(tx, {{"w", uniform({3, 2}, 0, GENERATE(DType::f32, DType::bf16))}}, 4);
  Tree params = moved(old.params, from);
  const std::size_t size = 2 * from.size();
  Values values = flat(params);
  values[size - 1] = 5;
  params["w"] = array({from.size(), 2}, values, params["w"].tensor().dtype());
  SteadyRun run(tx, params);
  carry_state(old.state, run.state, {.rows = {{.pattern = "w", .indices = from}}});
  CHECK(flat(run.state.find<LookaheadState>().slow)[0] ==
        flat(moved(old.state.find<LookaheadState>().slow, from))[0]);
  CHECK(flat(run.step(2, 0).params).back() == 5);
}

TEST_CASE("two structs of one type each follow their own rows, and keep their own numbers") {
  const SteadyRun old = trained(lookahead(lookahead(sgd(0.1), 2, 0.5), 5, 0.5), {{"w", uniform({3}, 0)}});
  SteadyRun run(old.tx, moved(old.params, {2, 0}));
  CHECK(carry_state(old.state, run.state, {.rows = {{.pattern = "w", .indices = {2, 0}}}}).fresh.empty());
  const LookaheadState& inner = *run.state.find_all<LookaheadState>()[1];
  CHECK(inner.steps_since_sync == 1);
  CHECK(inner.slow == moved(old.state.find_all<LookaheadState>()[1]->slow, {2, 0}));
}

TEST_CASE("a pattern may match leaves that have no state") {
  const Tx tx = selective_transform(adam(0.1), select({.include = {"table"}}));
  const SteadyRun old = trained(tx, {{"head", vec({1})}, {"table", vec({1})}});
  SteadyRun run(tx, {{"head", vec({1})}, {"table", vec({1, 2})}});
  CHECK(carry_state(old.state, run.state, {.rows = {{.pattern = "table", .grows = true}}}).fresh.empty());
  SteadyRun mixed(master_weights(sgd(0.1)), {{"half", half(1)}, {"wide", 1.0}}), next = mixed;
  CHECK(carry_state(mixed.state, next.state, {.exclude = {"wide"}}).fresh.empty());
}

TEST_CASE("options that do not fit are refused, and change nothing") {
  SteadyRun old = trained(adam(0.1), {{"a", vec({1, 2})}, {"b", uniform({3, 2}, 0)}});
  SteadyRun run(adam(0.1), {{"a", vec({1, 2})}, {"b", uniform({2, 2}, 0)}});
  const State before = run.state;
  const auto carry = [&](const CarryOptions& options) { carry_state(old.state, run.state, options); };
  CHECK_REFUSED(carry({.rows = {{"c", {0, 1}}}}), "carry_state", "'c'", "matches no leaf");
  CHECK_REFUSED(carry({.exclude = {"c"}}), "'c'", "exclude");
  CHECK_REFUSED(carry({.rows = {{"(", {0, 1}}}}), "rows");
  CHECK_REFUSED(carry({.rows = {{"b", {0, 3}}}}), "'b'", "[-1, 3)", "got 3 in position 1");
  CHECK_REFUSED(carry({.rows = {{"b", {-2, 0}}}}), "got -2");
  CHECK_REFUSED(carry({.rows = {{"b", {0}}}}), "'b'", "expected 2 indices", "got 1");
  CHECK_REFUSED(carry({.rows = {{"b", {0, 1}, 2}}}), "'b'", "axes in [-2, 2)");
  CHECK_REFUSED(carry({.rows = {{"b", {0, 1}, 1}}}), "'b'", "[2, 2] after [3, 2]");
  CHECK_REFUSED(carry({.rows = {{"b", {0, 1}}, {"", {0, 1}}}}), "'b'", "a second");
  CHECK_REFUSED(carry({.rows = {{.pattern = "b", .grows = true}}}), "'b'", "to grow");
  CHECK_REFUSED(carry({.rows = {{.pattern = "b", .indices = {0, 1}, .grows = true}}}), "both");
  CHECK_REFUSED(carry({.old_params = run.params}), "old_params", "'b'", "[3, 2]");
  CHECK(run.state == before);
  CHECK_REFUSED(carry_state(old.state, old.state, {.rows = {{"a", {1, 0}}}}), "a second state");
}

}  // namespace
}  // namespace optx::test
