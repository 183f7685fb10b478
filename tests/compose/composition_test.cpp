#include <cmath>
#include <sstream>

#include "optx/carry_state.hpp"
#include "optx/custom.hpp"
#include "optx/describe.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/transforms/clipping.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/per_leaf_scale.hpp"
#include "optx/transforms/scale.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using Names = std::vector<std::string>;

Transformation<EmptyState> divide_by_loss() {
  return from_trees(
      [](const TreeView&) { return EmptyState{}; },
      [](const Tree& updates, EmptyState&, const std::optional<TreeView>&, const ExtraArgs& extra) {
        if (extra.number("loss") == 0) throw std::domain_error("no loss");
        return scale(updates, 1 / extra.number("loss"));
      },
      {.name = "divide_by_loss", .extra_args = {"loss"}});
}

Tree first_update(const GradientTransformation& tx, const Tree& tree, const ExtraArgs& extra = {}) {
  return tx.update(tree, tx.init(tree), tree, extra).first;
}

TEST_CASE("a chain is its links applied by hand") {
  Tree params = Tree::list({vec({1, 2}), vec({3, 4})});
  Tree by_hand = params;
  const Tree grads = Tree::list({vec({500, 5}), vec({300, 3})});
  const auto first = scale_by_adam();
  const auto second = trace(0);
  const auto third = scale(-0.01);
  const auto tx = chain(first, second, third);
  std::tuple<ScaleByAdamState, TraceState, EmptyState> state = tx.init(params);
  std::tuple own{first.init(params), second.init(params), third.init(params)};
  for (int i = 0; i < 50; ++i) {
    REQUIRE(state == own);
    tx.step(params, grads, state);
    Tree updates = grads;
    std::tie(updates, std::get<0>(own)) = first.update(updates, std::get<0>(own));
    std::tie(updates, std::get<1>(own)) = second.update(updates, std::get<1>(own));
    std::tie(updates, std::get<2>(own)) = third.update(updates, std::get<2>(own));
    by_hand = apply_updates(by_hand, updates);
  }
  CHECK(identical_bits(params, by_hand));
  check_values(params, {0.5, 1.5, 2.5, 3.5}, 1e-5);
}

TEST_CASE("extra arguments and params reach every link, and a missing one is named") {
  const auto add_params = stateless([](const Tree& updates, const std::optional<TreeView>& params) {
    return add(updates, params.value());
  });
  const auto tx = chain(adam(1), chain(add_params, divide_by_loss()));
  const Tree tree = vec({3});
  check_values(first_update(tx, tree, {{"loss", 0.5}, {"other", "hi"}}), {4});
  CHECK_REFUSED(first_update(tx, tree, {{"other", "hi"}}), "'loss'", "divide_by_loss", "chain[1] > chain[1]");
  CHECK_REFUSED(first_update(tx, tree, {{"loss", "hi"}}), "'loss'", "a number", "a string");
  check_values(divide_by_loss().update(tree, EmptyState{}, ExtraArgs{{"loss", 3}}).first, {1});
  CHECK_REFUSED((ExtraArgs{{"loss", 1}, {"loss", 2}}), "'loss'", "repeated");
}

TEST_CASE("a named chain runs in the order given and keys its state by name") {
  const auto tx = named_chain({{"scale", scale(0.1)}, {"divide", divide_by_loss()}});
  check_values(first_update(tx, vec({1, 1}), {{"loss", 0.1}}), {1, 1});
  const GradientTransformation ordered = named_chain({{"z", clip_by_global_norm(1)}, {"a", scale(10)}});
  const auto [updates, state] = ordered.update(Tree(4.0F), ordered.init(Tree(0.0F)));
  check_values(updates, {10});
  CHECK(state["z"].as<ClipByGlobalNormState>().norm == 4);
  CHECK_REFUSED(named_chain({{"a", scale(1)}, {"a", scale(2)}}), "named_chain", "'a' twice");
}

TEST_CASE("an empty chain is the identity, and chains nest") {
  check_values(first_update(chain(), vec({3})), {3});
  check_values(first_update(chain(chain(scale(2), chain()), chain({scale(3), scale(5)})), vec({1})), {30});
}

TEST_CASE("labels come from a tree or a function") {
  const Tree params{{"a1", 1.0F}, {"b1", 2.0F}, {"z1", {{"a2", 3.0F}, {"z2", {{"c1", 4.0F}}}}}};
  const PerLeaf<Label> tree{{"a1", "a"}, {"b1", "b"}, {"z1", {{"a2", "a"}, {"z2", {{"c1", "c"}}}}}};
  const PerLeaf<Label> function = [](const LeafInfo& leaf) {
    return leaf.path.substr(leaf.path.size() - 2, 1);
  };
  for (const PerLeaf<Label>& labels : {tree, function}) {
    const auto tx = multi_transform({{"a", scale(-1)}, {"b", ema(0)}, {"c", scale(2)}}, labels);
    const auto [updates, state] = tx.update(params, tx.init(params), params);
    check_values(updates, {-1, 2, -3, 8});
    check_values(tx.update(params, state).first, {-1, 2, -3, 8});
  }
}

TEST_CASE("a label tree may be a prefix, and an unknown label is an error") {
  const Tree params{
      {"a", 1.0F}, {"b", Tree::list({2.0F, 3.0F})}, {"c", {{"d", 4.0F}, {"e", Tree::list({5.0F, 6.0F})}}}};
  const auto with_label = [](int a) {
    return partition({{0, sgd(1)}, {1, adam(1, {.b1 = 0, .b2 = 0})}, {2, trace(1)}},
                     {{"a", a}, {"b", PerLeaf<Label>::list({1, 0})}, {"c", 1}});
  };
  check_values(first_update(with_label(0), params), {-1, -1, -3, -1, -1, -1});
  CHECK_REFUSED(with_label(3).init(params), "'3'", "'a'");
  CHECK_REFUSED(multi_transform({{0, sgd(1)}, {"0", sgd(2)}}, 0), "'0' twice");
}

TEST_CASE("an empty container stays what it is") {
  const auto tx = multi_transform({{0, sgd(1)}}, [](const TreeView&) { return 0; });
  CHECK(first_update(tx, Tree()) == Tree());
  CHECK(first_update(tx, Tree::list()) == Tree::list());
}

TEST_CASE("a group gets the extra arguments, and its exception keeps its type") {
  const Tree params{{"a", 1.0F}, {"b", 1.0F}};
  const auto tx = multi_transform({{"plain", scale(3)}, {"divided", divide_by_loss()}},
                                  {{"a", "plain"}, {"b", "divided"}});
  check_values(first_update(tx, params, {{"loss", 0.5}}), {3, 2});
  CHECK_REFUSED(first_update(tx, params), "'loss'", "multi_transform[divided]");
  CHECK_THROWS_AS(first_update(tx, params, {{"loss", 0}}), std::domain_error);
}

TEST_CASE("a group sees only its own leaves") {
  const Tree params{{"a", vec({3, 4})}, {"b", vec({100})}};
  const GradientTransformation tx =
      multi_transform({{"own", chain(clip_by_global_norm(1), trace(0.5))}, {"rest", identity()}},
                      {{"a", "own"}, {"b", "rest"}});
  const auto [updates, state] = tx.update(params, tx.init(params));
  check_values(updates, {0.6, 0.8, 100});
  CHECK(state["own"][0].as<ClipByGlobalNormState>().norm == 5);
  CHECK(state["own"].find<TraceState>().trace["b"].kind() == TreeKind::absent);
}

TEST_CASE("masked passes leaves through, and freeze zeroes them whatever follows") {
  const Tree params{{"backbone", vec({1})}, {"head", vec({2})}};
  const Mask backbone = select({.include = {"^backbone"}});
  check_values(first_update(masked(scale(10), backbone), params), {10, 2});
  check_values(first_update(freeze(backbone), params), {0, 2});
  check_values(first_update(chain(trace(0.5), freeze(backbone),
                                  stateless_with_tree_map([](auto u) { return u + 1.0; })),
                            params),
               {0, 3});
}

TEST_CASE("a frozen leaf costs no state and its memory is never touched") {
  // Far more values than the one float behind it: reading or writing them would crash.
  float one = 0;
  Tree head = vec({2});
  const TensorRef untouchable(&one, DType::f32, {std::size_t{1} << 40});
  const TreeRef params{{"backbone", TreeRef::from_function([&, calls = 0]() mutable {
                          return calls++ < 2 ? TensorRef(&one, DType::f32, {}) : untouchable;
                        })},
                       {"head", head}};
  const auto tx = selective_transform(adam(0.5), select({.include = {"^backbone"}}));
  auto state = tx.init(params);
  tx.step(params, params, state);
  check_values(head, {1.5});
  CHECK(params["backbone"].tensor().size() == untouchable.size());
  CHECK(state_bytes(state) < 64);
}

TEST_CASE("a pattern that selects must match, and describe points out exclusions that don't") {
  const Tree params{{"bias", vec({1})}, {"ids", vec({1}, DType::i32)}, {"kernel", array({1, 2}, {1, 2})}};
  CHECK_REFUSED(freeze(select({.include = {"backbone"}})).init(params), "freeze", "'backbone'",
                "matches no leaf");
  CHECK_REFUSED(
      multi_transform({{0, sgd(1)}}, PerLeaf<Label>::patterns({{"kernal", 0}, {"", 0}})).init(params),
      "'kernal'");

  std::ostringstream table;
  table << describe(
      chain(masked(clip(1), select({.min_rank = 2})),
            adamw(0.1, {.weight_decay = 0.5, .mask = select({.exclude = {"bias", "LayerNorm"}})})),
      params);
  CHECK(table.str() ==
        "leaf    type       decay  state bytes  stages\n"
        "bias    f32[1]     -                8  scale_by_adam, scale_by_learning_rate\n"
        "ids     i32[1]     -                0  -\n"
        "kernel  f32[1, 2]  0.5             16  clip, scale_by_adam, add_decayed_weights, "
        "scale_by_learning_rate\n"
        "state: 56 bytes\n"
        "the exclude pattern 'LayerNorm' matches no leaf\n");
}

TEST_CASE("layer-wise decay lowers the rate towards the input") {
  const Tree params{{"embed", 1.0F}, {"head", 1.0F}, {"layer", Tree::list({1.0F, 1.0F})}};
  check_values(first_update(layerwise_decay({"^embed", "^layer/0", "^layer/1"}, 0.5), params),
               {0.125, 1, 0.25, 0.5});
  CHECK_REFUSED(scale_per_leaf(NAN).init(params), "'embed'", "nan");
}

TEST_CASE("a pattern does not take the leaves of one that spells a longer name") {
  const Tree params{{"blocks.1.weight", 1.0F}, {"blocks.10.weight", 1.0F}, {"conv", 1.0F}, {"deconv", 1.0F}};
  check_values(first_update(layerwise_decay({"blocks.1", "blocks.10"}, 0.5), params), {0.25, 0.5, 1, 1});
  check_values(first_update(layerwise_decay({"1.weight", "^conv", "^conv"}, 0.5), params),
               {0.125, 1, 0.25, 1});
  const auto factors =
      PerLeaf<double>::patterns({{"conv", 2}, {"deconv", 3}, {"blocks", 4}, {"blocks.10", 5}});
  check_values(first_update(scale_per_leaf(factors), params), {4, 4, 2, 3});
  CHECK_REFUSED(layerwise_decay({"blocks", "blocks.10"}, 0.5).init(params), "layerwise_decay",
                "'blocks.10' gets no leaf", "'blocks' takes 'blocks.10.weight'");
}

TEST_CASE("carry_state unfreezes a backbone without disturbing the head") {
  Tree params{{"backbone", vec({1})}, {"head", vec({2})}};
  const Tree grads = params;
  const Schedule rate = [](std::int64_t step) { return 1 / (10.0 + static_cast<double>(step)); };
  const auto before = selective_transform(chain(adam(rate), trace(0)), {{"backbone", true}, {"head", false}});
  auto old = before.init(params);
  for (int i = 0; i < 3; ++i) before.step(params, grads, old);

  const GradientTransformation after =
      multi_transform({{"new", adam(rate)}, {"old", adam(rate)}}, {{"backbone", "new"}, {"head", "old"}});
  State state = after.init(params);
  const CarryReport report = carry_state(old, state);
  CHECK(report.fresh == Names{"inner_states/new/0/count", "inner_states/new/0/mu/backbone",
                              "inner_states/new/0/nu/backbone", "inner_states/new/1/count",
                              "inner_states/new/1/value"});
  CHECK(report.dropped == Names{"inner_states/train/1/trace/head"});
  CHECK(state["new"].find<ScaleByScheduleState>().count == 0);
  const Tree updates = after.update(grads, state, params).first;
  CHECK(updates["head"] == before.update(grads, old, params).first["head"]);
  check_values(updates["backbone"], {-1.0 / 10});
}

TEST_CASE("snapshot keeps a measure of the updates that pass it") {
  const auto tx =
      chain(scale(2), snapshot("norm", [](const TreeView& updates) { return norm(updates); }), scale(10));
  const auto [updates, state] = tx.update(Tree(vec({3, 4})), tx.init(Tree(vec({0, 0}))));
  check_values(updates, {60, 80});
  CHECK(std::get<1>(state).measurement == Tree{{"norm", 10.0}});
}

TEST_CASE("a user's tree of updates must fit") {
  const auto tx = stateless([](const Tree&, const std::optional<TreeView>&) {
    return Tree{{"a", vec({1, 2})}};
  });
  CHECK_REFUSED(first_update(tx, Tree{{"a", vec({1})}}), "'a'", "[1]", "[2]");
  CHECK_REFUSED(first_update(tx, Tree{{"b", vec({1})}}), "unexpected 'a'");
}

}  // namespace
}  // namespace optx::test
