// Seeded random nestings of wrappers and stages, on gradients of every form.
#include <cmath>
#include <random>

#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using Tx = GradientTransformation;

Tx through_a_tree() {
  return stateless([](Tree updates, const std::optional<TreeView>&) { return updates; });
}

struct Recipe {
  unsigned seed;
  /// Stores the updates after each stage, so that nothing is fused, replayed or left on its rows.
  bool unfused = false;
  /// Also uses what treats sparse gradients differently from dense ones.
  bool sees_rows = false;
};

class Nesting {
 public:
  explicit Nesting(const Recipe& recipe) : recipe_(recipe), random_(recipe.seed) {}

  Tx build(int depth, bool lazy = false) {
    const Tx made = depth == 0 ? stage(lazy) : wrapper(depth - 1, lazy);
    return recipe_.unfused ? Tx(chain(made, through_a_tree())) : made;
  }

  std::string text;

 private:
  unsigned pick(unsigned choices) {
    const auto choice = static_cast<unsigned>(random_() % choices);
    text += std::to_string(choice) + " ";
    return choice;
  }

  Tx stage(bool lazy) {
    switch (pick(lazy ? 14 : 18)) {
      case 0:
        return sgd(0.25);
      case 1:
        return trace(0.5);
      case 2:
        return adam(0.1, {.eps = 1e-2});
      case 3:
        return add_decayed_weights(0.125);
      case 4:
        return clip(0.5);
      case 5:
        return clip_by_global_norm(1);
      case 6:
        return clip_by_block_rms(0.05);
      case 7:
        return scale_by_trust_ratio();
      case 8:
        return freeze(Mask([](const LeafInfo& leaf) { return leaf.path == "table"; }));
      case 9:
        return params_ema(0.5);
      case 10:
        return through_a_tree();
      case 11:
        return stateless_with_tree_map([](auto u, auto p) { return 0.5 * u - 0.125 * p; });
      case 12:
        return scale_by_novograd({.eps = 1e-2});
      case 13:
        return scale_by_param_block_rms();
      case 14:
        return snapshot("norm", [](const TreeView& updates) { return Tree(norm(updates)); });
      case 15:
        return apply_every(2);
      case 16:
        return adaptive_grad_clip(0.1);
      default:
        return centralize();
    }
  }

  Tx wrapper(int depth, bool lazy) {
    const unsigned choice = pick(recipe_.sees_rows ? 18 : 15);
    const Tx inner = build(depth, lazy || choice == 15);
    const auto is_table = [](const LeafInfo& leaf) { return leaf.path == "table"; };
    const auto clipped = [&](const Axes& axes) {
      return clip_variables(
          inner, [=](const LeafInfo& leaf) { return leaf.shape.rank() > 1 ? axes : Axes{}; }, 0.75);
    };
    switch (choice) {
      // The factors of 1 tell `step` that every leaf is meant to go the way it does.
      case 0:
        return chain(masked(inner, is_table), scale_per_leaf(1.0));
      case 1:
        return chain(multi_transform({{true, inner}, {false, build(depth, lazy)}}, is_table),
                     scale_per_leaf(1.0));
      case 2:
        return lazy ? inner : multi_steps(inner, 2);
      case 3:
        return lazy ? inner : multi_steps(inner, 3, {.should_skip_update_fn = skip_not_finite()});
      case 4:
        return lazy ? inner : lookahead(inner, 2, 0.5, {.reset_state = pick(2) == 0});
      case 5:
        return apply_if_finite(inner, 100);
      case 6:
        return conditionally_mask(inner, [](std::int64_t step) { return step % 3 != 1; });
      case 7:
        return conditionally_transform(inner, [](std::int64_t step) { return step % 2 == 0; });
      case 8:
        return master_weights(inner);
      case 9:
        return dynamic_loss_scale(inner, {.initial_scale = 2, .growth_interval = 3});
      case 10:
        return inject_hyperparams([=](const Hyperparams& h) { return chain(inner, scale(h["by"])); },
                                  {{"by", 0.5}});
      case 15:
        return lazy_rows(inner);
      case 16:
        return clipped({pick(2)});
      case 17:
        return stochastic_rounding(inner);
      default:
        return chain(inner, build(depth, lazy));
    }
  }

  Recipe recipe_;
  std::mt19937 random_;
};

Tree parameters_of(DType dtype, std::size_t rows) {
  return {{"count", std::int64_t{3}},
          {"empty", uniform({0, 3}, 1, dtype)},
          {"other", uniform({5, 7}, 2, dtype == DType::f64 ? dtype : DType::f32)},
          {"table", uniform({rows, 19}, 3, dtype)}};
}

std::vector<Tree> gradients_for(const Tree& params, unsigned seed, int steps) {
  std::mt19937 random(seed);
  const auto next = [&] { return static_cast<unsigned>(random()); };
  std::vector<Tree> all;
  all.reserve(steps);
  for (int step = 0; step < steps; ++step) {
    all.push_back(map(params, [&](const std::string&, const TensorView& param) -> Tree {
      const unsigned form = next() % 6;
      if (form == 0 || !is_float(param.dtype())) return absent;
      if (form == 1 || param.size() == 0) return uniform(param.shape(), next(), param.dtype());
      std::vector<std::int64_t> rows(next() % param.shape()[0]);
      for (std::int64_t& row : rows) row = static_cast<std::int64_t>(next() % param.shape()[0]);
      return rows_of(rows, uniform(param.shape().with(0, rows.size()), next(), param.dtype()),
                     param.shape()[0]);
    }));
  }
  return all;
}

TEST_CASE("fused nestings on sparse gradients give the result of unfused ones on dense gradients") {
  const Tree start = parameters_of(DType::f64, 30);
  for (unsigned seed = 0; seed < 600; ++seed) {
    const int depth = 1 + static_cast<int>(seed % 4);
    Nesting nesting({seed});
    const Tx fused = nesting.build(depth);
    INFO("seed " << seed << ", choices " << nesting.text);
    const std::vector<Tree> sparse = gradients_for(start, seed, 7);
    std::vector<Tree> dense;
    dense.reserve(sparse.size());
    for (const Tree& each : sparse) dense.push_back(to_dense(each));
    const Tree expected = train(Nesting({.seed = seed, .unfused = true}).build(depth), start, dense);
    CHECK(allclose(train(fused, start, sparse), expected, 1e-9, 1e-9));
  }
}

TEST_CASE("nestings on half types and lazy rows give the same bits fused or not, by step or by update") {
  for (unsigned seed = 0; seed < 600; ++seed) {
    const Tree start = parameters_of(seed % 3 == 0   ? DType::f32
                                     : seed % 3 == 1 ? DType::bf16
                                                     : DType::f16,
                                     30);
    const int depth = 1 + static_cast<int>(seed % 4);
    Nesting nesting({.seed = seed, .sees_rows = true});
    const Tx fused = nesting.build(depth);
    INFO("seed " << seed << ", choices " << nesting.text);
    std::vector<Tree> grads = gradients_for(start, seed, 7);
    train(fused, start, grads);
    for (Tree& each : grads) each = to_dense(each);
    const Tx unfused = Nesting({.seed = seed, .unfused = true, .sees_rows = true}).build(depth);
    CHECK(identical_bits(train(fused, start, grads), train(unfused, start, grads)));
  }
}

TEST_CASE("nestings give the same bits on any number of threads") {
  const Tree start = parameters_of(DType::bf16, 7500);
  const std::vector<Tree> grads = gradients_for(start, 1, 4);
  for (unsigned seed = 0; seed < 12; ++seed) {
    const Tx tx = Nesting({.seed = seed, .sees_rows = true}).build(3);
    const auto trained_on = [&](int threads) {
      const ThreadCount count(threads);
      return train(tx, start, grads);
    };
    INFO("seed " << seed);
    CHECK(identical_bits(trained_on(1), trained_on(2)));
  }
}

TEST_CASE("lazy_rows steps the named rows as a matrix of their own, whatever is inside") {
  const Tree own{{"table", uniform({2, 19}, 1, DType::f64)}};
  const auto between_ones = [](const Values& two_rows) {
    Values values(two_rows);
    values.insert(values.begin() + 19, 19, 1.0);
    return values;
  };
  const Tree start{{"table", array({3, 19}, between_ones(flat(own)), DType::f64)}};
  std::vector<Tree> dense;
  std::vector<Tree> sparse;
  for (unsigned step = 0; step < 4; ++step) {
    dense.push_back({{"table", uniform({2, 19}, step)}});
    sparse.push_back({{"table", rows_of({0, 2}, uniform({2, 19}, step), 3)}});
  }
  for (unsigned seed = 0; seed < 200; ++seed) {
    Nesting nesting({seed});
    const Tx inner = nesting.build(2, true);
    INFO("seed " << seed << ", choices " << nesting.text);
    CHECK(flat(train(lazy_rows(inner), start, sparse)) == between_ones(flat(train(inner, own, dense))));
  }
}

TEST_CASE("nestings ignore the memory order of parameters, and a step that is skipped") {
  const Tree start = parameters_of(DType::f32, 30);
  for (unsigned seed = 0; seed < 200; ++seed) {
    Nesting nesting({.seed = seed, .sees_rows = true});
    const Tx inner = nesting.build(3);
    INFO("seed " << seed << ", choices " << nesting.text);
    const std::vector<Tree> grads = gradients_for(start, seed, 5);

    Tree owned = start;
    std::vector<float> columns(start["table"].tensor().size());
    const TreeRef params{{"count", owned["count"]},
                         {"empty", owned["empty"]},
                         {"other", owned["other"]},
                         {"table", TensorRef(columns.data(), DType::f32, {30, 19}, {1, 30})}};
    params.copy_from(start);
    const Tx guarded = apply_if_finite(inner, 1);
    State state = guarded.init(params);
    for (const Tree& each : grads) {
      Tree spoiled = each;
      spoiled["other"] = Tensor::full(DType::f32, {5, 7}, std::nan(""));
      guarded.step(params, spoiled, state);
      guarded.step(params, each, state);
    }
    CHECK(params == train(inner, start, grads));
  }
}

TEST_CASE("a snapshot leaves sparse updates on their rows") {
  const auto tx = chain(scale(2), snapshot("norm", [](const TreeView& seen) { return Tree(norm(seen)); }));
  const auto [updates, state] = tx.update(rows_of({2}, vec({3}), 4), tx.init(vec({0, 0, 0, 0})));
  CHECK(updates.kind() == TreeKind::row_sparse);
  check_values(updates, {0, 0, 6, 0});
  check_values(std::get<1>(state).measurement, {6});
}

TEST_CASE("a transformation that a wrapper makes and applies outlives its pending stages") {
  const auto held = std::make_shared<int>();
  const auto holder = [=] {
    return Transformation<EmptyState>([](const TreeView&) { return EmptyState{}; },
                                      [held](Updates&, EmptyState&) {});
  };
  long extra_owners = 0;
  const Transformation<EmptyState> wrapper([](const TreeView&) { return EmptyState{}; },
                                           [&](Updates& updates, EmptyState& state) {
                                             const long before = held.use_count();
                                             holder().apply(updates, state);
                                             extra_owners = held.use_count() - before;
                                             adaptive_grad_clip(0.5).apply(updates, state);
                                           });
  check_values(train(wrapper, vec({3, 4}), {vec({30, 40})}), {4.5, 6});
  CHECK(extra_owners == 1);
}

TEST_CASE("a state that lacks a scheduled hyperparameter is refused before anything advances") {
  const auto named = [](const char* name) {
    return chain(adam(1), inject_hyperparams([](const Hyperparams&) { return sgd(1); },
                                             {{name, [](std::int64_t) { return 1.0; }}}));
  };
  Tree params = vec({1});
  auto state = named("a").init(params);
  const auto before = state;
  check_mentions(error_of([&] { named("b").step(params, vec({1}), state); }), {"'b'"});
  CHECK(StateView(state) == StateView(before));
}

}  // namespace
}  // namespace optx::test
