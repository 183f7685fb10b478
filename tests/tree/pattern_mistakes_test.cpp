// Patterns that would silently choose other leaves than were meant.
#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/folder.hpp"

namespace optx::test {
namespace {

Tree ones_at(const std::vector<std::string>& names) {
  Tree tree;
  for (const std::string& name : names) tree[name] = 1.0;
  return tree;
}

TEST_CASE("exclusions that match nothing may not freeze every leaf") {
  const Tree params = ones_at({"body", "head"});
  const Mask typo = select({.exclude = {"^haed"}});
  for (const GradientTransformation& tx : std::vector<GradientTransformation>{
           selective_transform(sgd(1), typo), chain(sgd(1), freeze(typo)), masked(set_to_zero(), typo),
           masked(scale(0), typo), freeze({{"body", true}, {"head", typo}}),
           build_optimizer(parse_config("freeze: {mask: {exclude: [^haed]}}"))})
    CHECK_REFUSED(tx.init(params), "'^haed'", "every leaf", "'body'");
}

TEST_CASE("exclusions may match nothing where that freezes no model") {
  const Tree params = ones_at({"bias", "weight"});
  const Mask stock = select({.exclude = {"bias", "norm"}});
  const Mask idle = select({.exclude = {"norm"}});
  for (const GradientTransformation& tx : std::vector<GradientTransformation>{
           selective_transform(sgd(1), stock), adamw(1, {.mask = idle}), masked(sgd(1), idle), freeze(true),
           freeze(select({.include = {"weight"}, .exclude = {"norm"}})),
           masked(freeze(stock), select({.include = {"weight"}}))})
    CHECK_NOTHROW(tx.init(params));
}

TEST_CASE("a name cannot be excluded from leaves that have only positions") {
  const auto tx = adamw(1, {.mask = select({.exclude = {"bias"}})});
  CHECK_REFUSED(tx.init(Tree::list({1.0, Tree::list({1.0})})), "'bias'", "positions");
  CHECK_REFUSED(tx.init(ones_at({"0", "1"})), "'bias'", "positions");
  CHECK_NOTHROW(tx.init(Tree(1.0)));
  CHECK_NOTHROW(tx.init(Tree::list({ones_at({"weight"})})));
  CHECK_NOTHROW(adamw(1, {.mask = select({.exclude = {"^5$"}})}).init(ones_at({"0", "1"})));
  const auto garden = build_optimizer(parse_config(
      "{optimizer: {type: lamb, lamb: {weight_decay_rate: 1, exclude_from_weight_decay: [bias]}},"
      " learning_rate: {type: constant, constant: {learning_rate: 1}}}"));
  CHECK_REFUSED(garden.init(ones_at({"0", "1"})), "'bias'", "positions");
}

TEST_CASE("a pattern after one that takes every leaf is refused") {
  const Tree params = ones_at({"body", "head"});
  const auto grouped = [](const std::vector<PerLeaf<Label>::Case>& cases) {
    return multi_transform({{"frozen", set_to_zero()}, {"trained", sgd(1)}}, PerLeaf<Label>::patterns(cases));
  };
  CHECK_REFUSED(grouped({{"", "frozen"}, {"head", "trained"}}).init(params), "'head' gets no leaf", "last");
  CHECK_REFUSED(freeze(Mask::patterns({{".*", true}, {"head", false}})).init(params), "'head' gets no leaf");
  CHECK_NOTHROW(grouped({{"body|head", "trained"}, {".*", "frozen"}}).init(params));
}

TEST_CASE("a pattern that takes a layer by a part of its number is refused") {
  const Tree params = ones_at({"blocks.0.fc1", "blocks.1.fc1", "blocks.10.fc1", "blocks.21.fc1", "out1000"});
  const auto chosen = [&](const SelectOptions& options) { return sum(filter(params, select(options))); };
  for (const char* pattern : {"blocks.1", "blocks.1.", R"(blocks\.[01])", R"(^blocks\.(0|1).*fc)"}) {
    CAPTURE(pattern);
    CHECK_REFUSED(chosen({.include = {pattern}}), "'blocks.10.fc1'", "'blocks.1'", "bound the number");
    CHECK_REFUSED(chosen({.exclude = {pattern}}), "'blocks.10.fc1'");
    CHECK_REFUSED(layerwise_decay({pattern}, 0.5).init(params), "'blocks.10.fc1'");
  }
  CHECK_REFUSED(chosen({.include = {R"(1\.fc)"}}), "'blocks.21.fc1'");

  CHECK(chosen({.include = {R"(blocks\.1\b)"}}) == 1);
  CHECK(chosen({.include = {R"(blocks.1(?!\d))"}}) == 1);
  CHECK(chosen({.include = {"blocks.1", "blocks.10"}}) == 2);
  CHECK(chosen({.include = {"blocks.1|blocks.10"}}) == 2);
  CHECK(chosen({.include = {"blocks.1"}, .exclude = {"blocks.10"}}) == 1);
  CHECK(chosen({.include = {R"(blocks\.[0-9])"}}) == 4);
  CHECK(chosen({.include = {"fc1"}}) == 4);
  CHECK(chosen({.include = {"out1"}}) == 1);
}

TEST_CASE("a longer name wins only where the earlier patterns match nothing but a part of it") {
  const auto resolved = [](const std::vector<PerLeaf<double>::Case>& cases,
                           const std::vector<std::string>& names) {
    const GradientTransformation tx = scale_per_leaf(PerLeaf<double>::patterns(cases));
    const Tree ones = ones_at(names);
    return sum(tx.update(ones, tx.init(ones)).first);
  };
  CHECK(resolved({{"conv", 1}, {"deconv", 10}}, {"conv.w", "deconv.w"}) == 11);
  CHECK_REFUSED(resolved({{"conv", 1}, {"deconv", 10}}, {"conv.w", "conv.deconv.w"}), "'conv.deconv.w'",
                "put 'deconv' first");
  CHECK(resolved({{"deconv", 10}, {"conv", 1}}, {"conv.w", "conv.deconv.w"}) == 11);
  // The longer name is in another branch of the pattern than the one that matches.
  CHECK_REFUSED(resolved({{"head", 1}, {"heads|bias", 10}}, {"head.w", "head.bias"}), "'head.bias'");
  // The pattern in between would be passed over.
  CHECK_REFUSED(resolved({{"norm", 1}, {"bias", 10}, {"layernorm", 100}}, {"norm", "bias", "layernorm.bias"}),
                "'bias' comes first");
}

TEST_CASE("carry_state and warm_start refuse a part of a number too") {
  Tree params = ones_at({"blocks.1.w", "blocks.10.w", "head"});
  const State old = adam(1).init(params);
  State state = adam(1).init(params);
  CHECK_REFUSED(carry_state(old, state, {.exclude = {"blocks.1"}}), "carry_state", "'blocks.10.w'");
  const Folder folder;
  save_tree(folder.path() / "file", params);
  CHECK_REFUSED(warm_start(folder.path() / "file", params, {.exclude = {"blocks.1"}}), "'blocks.10.w'");
}

}  // namespace
}  // namespace optx::test
