// What stands around or after sam sees whole rounds.
#include <cmath>

#include "support/folder.hpp"
#include "support/run.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;
using Wrap = std::function<Tx(const Tx&)>;

Tx sam_around(const Tx& optimizer, const SamOptions& options = {}) {
  return sam(optimizer, chain(normalize(), sgd(0.25)), options);
}

Tree seeded_gradients(unsigned seed) {
  return {{"dense", uniform({3, 7}, seed, DType::f64)},
          {"table", rows_of({seed % 4}, uniform({1, 5}, seed, DType::f64), 4)}};
}

SteadyRun seeded_start(const Tx& tx) {
  return {tx, {{"dense", uniform({3, 7}, 100, DType::f64)}, {"table", uniform({4, 5}, 101, DType::f64)}}};
}

/// Checks that `with_sam`, given two gradients a batch, ends as `plain` does on the second of each.
void check_rounds(const Tx& with_sam, const Tx& plain) {
  SteadyRun actual = seeded_start(with_sam), expected = seeded_start(plain);
  for (unsigned batch = 0; batch < 6; ++batch) {
    for (const unsigned seed : {batch + 50, batch})
      with_sam.step(actual.params, seeded_gradients(seed), actual.state);
    plain.step(expected.params, seeded_gradients(batch), expected.state);
  }
  CHECK(allclose(actual.params, expected.params, 1e-12, 1e-12));
  for (const ParamsEmaState* average : expected.state.find_all<ParamsEmaState>())
    CHECK(allclose(actual.state.find<ParamsEmaState>().ema, average->ema, 1e-12, 1e-12));
}

struct OwnGuardState {
  State inner{};
  OPTX_STATE(OwnGuardState, inner)
};

Tx users_guard(const Tx& inner) {
  const auto update = [=](Updates& updates, OwnGuardState& state) {
    std::isfinite(updates.norm()) ? inner.apply(updates, state.inner) : inner.skip(updates, state.inner);
  };
  return Transformation<OwnGuardState>(
             [=](const TreeView& params) { return OwnGuardState{inner.init(params)}; }, update)
      .with_inner(inner, &OwnGuardState::inner);
}

TEST_CASE("later stages, averages and moves act once a round") {
  const Tx own = stateless([](const Tree& u, const std::optional<TreeView>& params) {
    return add(scale(u, 0.5), params.value(), -0.01);
  });
  const Mask table = select({.include = {"table"}});
  const std::vector<Wrap> wraps{
      [](const Tx& tx) -> Tx { return chain(tx, scale(0.5)); },
      [](const Tx& tx) -> Tx { return chain(tx, scale_by_schedule(linear_schedule(1, 0, 8)), trace(0.5)); },
      [](const Tx& tx) -> Tx {
        return named_chain({{"z", apply_if_finite(tx, 3)}, {"a", add_decayed_weights(0.1)}});
      },
      [&](const Tx& tx) -> Tx { return chain(tx, own); },
      [](const Tx& tx) -> Tx { return chain(tx, keep_params_nonnegative()); },
      [](const Tx& tx) -> Tx { return chain(tx, params_ema(0.5)); },
      [](const Tx& tx) -> Tx { return chain(params_ema(0.5), tx); },
      [&](const Tx& tx) -> Tx { return chain(tx, freeze(table)); },
      [&](const Tx& tx) -> Tx { return chain(selective_transform(tx, table), trace(0.5), params_ema(0.5)); },
      [](const Tx& tx) -> Tx { return lookahead(tx, 2, 0.5); },
      [](const Tx& tx) -> Tx { return chain(schedule_free(tx, 0.1), scale(0.5)); },
      [](const Tx& tx) -> Tx {
        return clip_variables(tx, Axes{0, 1}, 0.75);
      },
      [](const Tx& tx) -> Tx { return cautious(tx); }};
  for (const Wrap& wrap : wraps) {
    CAPTURE(&wrap - wraps.data());
    const Tx optimizer = adamw(0.1, {.weight_decay = 0.5});
    check_rounds(wrap(sam_around(optimizer)), wrap(optimizer));
  }
  check_rounds(chain(sam_around(lookahead(adam(0.1), 2, 0.5)), scale(0.5)),
               lookahead(chain(adam(0.1), scale(0.5)), 2, 0.5));
}

TEST_CASE("a later stage goes on for the groups that have no rounds") {
  const Tx groups =
      multi_transform({{"sam", sam_around(sgd(1))}, {"plain", sgd(1)}}, {{"a", "sam"}, {"b", "plain"}});
  SteadyRun run(chain(groups, scale(0.5)), zeros({"a", "b"}));
  check_values(run.step().params, {0.25, -0.5});
  check_values(run.step().params, {-0.5, -1});
}

TEST_CASE("a round with a gradient that is not finite takes no step, and the next is whole") {
  const std::vector<Wrap> guards{
      [](const Tx& tx) -> Tx { return apply_if_finite(tx, 5); },
      [](const Tx& tx) -> Tx { return dynamic_loss_scale(tx, {.initial_scale = 1, .min_scale = 1}); },
      [](const Tx& tx) -> Tx {
        return apply_if_finite(master_weights(chain(clip(9), tx, params_ema(0.5))), 5);
      },
      [](const Tx& tx) -> Tx { return multi_steps(tx, 1, {.should_skip_update_fn = skip_not_finite()}); },
      users_guard};
  const int bad_call = GENERATE(0, 1, 2);
  const Folder folder;
  for (const Wrap& guard : guards) {
    CAPTURE(&guard - guards.data(), bad_call);
    SteadyRun run(guard(sam_around(sgd(0.5), {.sync_period = 3})), {{"w", half(1)}});
    for (int call = 0; call < 3; ++call) {
      run.step(1, call == bad_call ? INFINITY : 1);
      save_checkpoint(folder.path() / "run", run.params, run.state);
      restore_checkpoint(folder.path() / "run", run.params, run.state = run.tx.init(run.params));
    }
    CHECK(run["w"] == 1);
    CHECK(run.step(2)["w"] == 1.5);
    CHECK(run.step()["w"] == 0.5);
  }
}

TEST_CASE("accumulation around sam stays in step with the batches through a dropped gradient") {
  const int bad_call = GENERATE(0, 1, 2, 3);
  SteadyRun run(chain(apply_if_finite(multi_steps(sam_around(sgd(0.5)), 2), 5), params_ema(0)), {{"w", 1.0}});
  for (int call = 0; call < 4; ++call) run.step(1, call == bad_call ? NAN : 1);
  CHECK(run["w"] == 1);
  CHECK(run.step(3)["w"] == 1.25);
  CHECK(flat(run.state.find<ParamsEmaState>().ema) == Values{1});
  CHECK(run.step()["w"] == 0.5);
}

TEST_CASE("a guard inside sam, or around an opaque one, keeps what is not finite from the weights") {
  SteadyRun inside(sam(apply_if_finite(sgd(0.5), 5), sgd(0.25)), {{"w", 1.0}});
  CHECK(inside.step(2, GENERATE(NAN, INFINITY))["w"] == 1);

  const ValueAndGrad overflows = [](const TreeView& x, const TreeRef& grad) {
    grad.copy_from(state_like(x, INFINITY));
    return 0.0;
  };
  const Tx opaque = chain(sam_around(adam(0.5), {.opaque_mode = true}), add_decayed_weights(0.5));
  SteadyRun guarded(apply_if_finite(opaque, 5), {{"w", 1.0}}),
      scaled(dynamic_loss_scale(opaque), {{"w", 1.0}});
  for (SteadyRun* run : {&guarded, &scaled}) {
    run->tx.step(run->params, run->params, run->state, {{"grad_fn", overflows}});
    CHECK(((*run)["w"] == 1 && run->state.find<ScaleByAdamState>().count == 0));
  }
  CHECK(guarded.state.find<ApplyIfFiniteState>().total_notfinite == 1);
  CHECK(scaled.state.find<DynamicLossScaleState>().scale == 16384);
}

TEST_CASE("what cannot see whole rounds is refused") {
  CHECK_REFUSED(chain(sam_around(sgd(1)), master_weights(scale(0.5))).init(half(1)), "around sam");
  CHECK_REFUSED(sam_around(users_guard(master_weights(sgd(1)))).init(half(1)), "around sam");
  CHECK_REFUSED(mechanize(sam_around(sgd(1))), "sam, which goes around mechanize");
}

}  // namespace
}  // namespace optx::test
