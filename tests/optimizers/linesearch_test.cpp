#include <cmath>

#include "optx/chain.hpp"
#include "optx/optimizers/lbfgs.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/partition.hpp"
#include "optx/projections.hpp"
#include "optx/transforms/sign.hpp"
#include "optx/wrappers/precision.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

double bowl(const TreeView& x, const TreeRef& grad) {
  grad.copy_from(x);
  return dot(x, x) / 2;
}

double nowhere_defined(const TreeView&, const TreeRef&) { return NAN; }

void search(const GradientTransformation& tx, Tree& params, State& state, const ValueAndGrad& objective) {
  Tree grad = zeros_like(params);
  const double value = bowl(params, grad);
  tx.step(params, grad, state, {{"value", value}, {"grad", grad}, {"value_fn", objective}});
}

std::vector<GradientTransformation> searches() {
  return {scale_by_zoom_linesearch(10), scale_by_backtracking_linesearch(10, {.store_grad = true})};
}

TEST_CASE("a search that finds no finite value stays put, and the next one moves again") {
  for (const GradientTransformation& linesearch : searches()) {
    const GradientTransformation tx = chain(sgd(1), linesearch);
    Tree params = vec({3, 4});
    State state = tx.init(params);
    search(tx, params, state, nowhere_defined);
    CHECK(params == vec({3, 4}));
    Tree grad = zeros_like(params);
    CHECK(value_and_grad_from_state(nowhere_defined, params, state, grad) == 12.5);
    CHECK(grad == params);
    search(tx, params, state, bowl);
    check_values(params, {0, 0});
  }
}

TEST_CASE("a search over some of the leaves evaluates the objective on all") {
  for (const GradientTransformation& linesearch : searches()) {
    const GradientTransformation tx =
        selective_transform(chain(sgd(1), linesearch), {{"a", false}, {"b", true}});
    Tree params{{"a", 3.0}, {"b", 4.0}};
    State state = tx.init(params);
    search(tx, params, state, [](const TreeView& x, const TreeRef& grad) {
      CHECK(x["b"].tensor().item() == 4);
      return bowl(x, grad);
    });
    check_values(params, {0, 4});
    Tree grad = zeros_like(params);
    CHECK(value_and_grad_from_state(bowl, params, state, grad) == 8);
    CHECK(grad == params);
  }
}

TEST_CASE("the stored gradient may itself be passed as the gradient") {
  const auto tx = chain(sgd(0.5), scale_by_zoom_linesearch(10));
  Tree params = vec({8});
  auto state = tx.init(params);
  Tree& stored = std::get<1>(state).grad;
  tx.step(params, stored, state, {{"value", bowl(params, stored)}, {"grad", stored}, {"value_fn", bowl}});
  check_values(params, {4});
  check_values(stored, {4});
}

TEST_CASE("the stored value and gradient serve only the point at which they were found") {
  int calls = 0;
  const ValueAndGrad accumulating = [&](const TreeView& x, const TreeRef& grad) {
    ++calls;
    const double offset = x.tensor().item() - 1;
    grad.copy_from(add(grad, vec({2 * offset})));
    return offset * offset;
  };
  const bool is_half = GENERATE(false, true);
  const auto tx = master_weights(lbfgs());
  Tree x = vec({3.5}, is_half ? DType::bf16 : DType::f64);
  Tree grad = vec({99});
  State state = tx.init(x);
  for (int step = 0; step < 4; ++step) {
    const int before = calls;
    const double value = value_and_grad_from_state(accumulating, x, state, grad);
    CHECK(calls - before == (step == 0 ? 1 : 0));
    GradientTransformation(tx).step(x, grad, state,
                                    {{"value", value}, {"grad", grad}, {"value_fn", accumulating}});
  }
  check_values(x, {1});
  TreeRef(x).copy_from(vec({5}));
  grad = vec({99});
  CHECK(value_and_grad_from_state(accumulating, x, state, grad) == 16);
  check_values(grad, {8});
}

/// Where 200 steps on x' A x / 2 - b' x end, with a projection after each.
Tree projected_fit(const GradientTransformation& tx, const Values& a, const Values& b, Tree x,
                   const std::function<void(const TreeRef&)>& project) {
  const ValueAndGrad quadratic = [&](const TreeView& point, const TreeRef& grad) {
    const Values v = flat(point);
    const Values slopes{a[0] * v[0] + a[1] * v[1] - b[0], a[1] * v[0] + a[2] * v[1] - b[1]};
    grad.copy_from(slopes);
    return ((slopes[0] - b[0]) * v[0] + (slopes[1] - b[1]) * v[1]) / 2;
  };
  State state = tx.init(x);
  for (int step = 0; step < 200; ++step) {
    Tree grad = zeros_like(x);
    const double value = quadratic(x, grad);
    tx.step(x, grad, state, {{"value", value}, {"grad", grad}, {"value_fn", quadratic}});
    project(x);
  }
  return x;
}

TEST_CASE("L-BFGS with a projection after each step ends at the minimum within the set") {
  const GradientTransformation tx =
      GENERATE(lbfgs(), lbfgs(1.0, {.linesearch = scale_by_backtracking_linesearch(30)}));
  const Tree start = vec({1, 3}, GENERATE(DType::f64, DType::f32));
  const auto positive = projection_non_negative_in_place;
  check_values(projected_fit(tx, {2, 1.8, 2}, {-1, 2}, start, positive), {0, 1}, 1e-4);
  // Along the gradient at the minimum, this one is nearly flat.
  check_values(projected_fit(tx, {0.01, 0.5, 100}, {-5, 100}, start, positive), {0, 1}, 1e-4);
  // The gradients at the minima are (1, 1) and -(0.6, 0.8), normal to the sets.
  check_values(projected_fit(tx, {4, 1, 2}, {0.75, 0.75}, start,
                             [](const TreeRef& x) { projection_simplex_in_place(x); }),
               {0.25, 0.75}, 1e-4);
  check_values(
      projected_fit(tx, {4, 1, 2}, {3.8, 3}, start, [](const TreeRef& x) { projection_l2_ball_in_place(x); }),
      {0.6, 0.8}, 1e-4);
}

TEST_CASE("a search keeps its direction when only the leaves outside it have moved") {
  const GradientTransformation tx = selective_transform(
      chain(scale_by_sign(), sgd(0.25), scale_by_backtracking_linesearch(5)), {{"a", false}, {"b", true}});
  Tree params{{"a", vec({3, 4})}, {"b", vec({1})}};
  State state = tx.init(params);
  search(tx, params, state, bowl);
  params["b"] = vec({2});
  search(tx, params, state, bowl);
  check_values(params["a"], {2.5, 3.5});
}

TEST_CASE("a search refuses extra arguments that do not fit, before L-BFGS has advanced") {
  const auto tx = lbfgs();
  Tree params{{"w", vec({3, 4})}};
  State state = tx.init(params);
  const State before = state;
  const auto step = [&](const ExtraArgs::Entry& replaced) {
    ExtraArgs extra{{"value", 12.5}, {"grad", params}, {"value_fn", bowl}};
    extra.set(replaced);
    tx.step(params, Tree(params), state, extra);
  };
  CHECK_REFUSED(step({"value", NAN}), "scale_by_zoom_linesearch", "'value'");
  CHECK_REFUSED(step({"grad", Tree{{"w", vec({1})}}}), "'grad'", "'w'", "[2]");
  CHECK_REFUSED(step({"value_fn", 1}), "value_fn");
  CHECK_REFUSED(step({"value_fn", ValueAndGrad()}), "value_fn", "empty");
  CHECK(state == before);

  Tree grad = zeros_like(params);
  CHECK_REFUSED(value_and_grad_from_state(bowl, params, sgd(1).init(params), grad), "one line search");
  CHECK_REFUSED(
      value_and_grad_from_state(bowl, params, scale_by_backtracking_linesearch(3).init(params), grad),
      "store_grad");
}

}  // namespace
}  // namespace optx::test
