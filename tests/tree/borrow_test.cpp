#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/xtensor.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

static_assert(!std::is_constructible_v<TreeRef, const Tree&> && !std::is_constructible_v<TreeRef, Tree>);
static_assert(!std::is_constructible_v<TreeRef, const std::vector<float>&> &&
              !std::is_constructible_v<TreeRef, std::vector<float>>);
static_assert(!std::is_constructible_v<TreeRef, std::span<const float>> &&
              !std::is_constructible_v<TreeRef, TensorView>);
static_assert(!std::is_constructible_v<TreeRef, TreeView> && !std::is_assignable_v<TreeRef&, Tree&>);

struct Layer {
  xt::xarray<float> weight;
  double gain = 1;
  OPTX_FIELDS(weight, gain)
};

TEST_CASE("leaves pass to and from xtensor without copies") {
  xt::xarray<float> matrix{{1, 2}, {3, 4}};
  const float* memory = matrix.data();
  CHECK(TreeView(matrix).tensor().data() == memory);

  Tree tree;
  tree["doubled"] = 2.0F * matrix;
  tree["moved"] = std::move(matrix);
  CHECK(tree["moved"].tensor().data() == memory);
  as_xtensor<float>(tree["moved"])(1, 0) = 9;
  as_xtensor<float>(TreeRef(tree)["doubled"]) += 1.0F;
  check_values(tree, {3, 5, 7, 9, 1, 2, 9, 4});
  CHECK(as_xtensor<float>(std::as_const(tree)["moved"]).data() == memory);
}

TEST_CASE("a step writes into vectors, spans, scalars, pointers and structs") {
  std::vector<float> vector{1, 2};
  float raw[] = {3, 4, 5};
  double scalar = 6;
  std::vector<Layer> layers{{{7}, 8}};
  const TreeRef params{{"a", vector},
                       {"b", std::span(raw, 1)},
                       {"c", TensorRef(raw + 1, DType::f32, {2})},
                       {"d", scalar},
                       {"e", layers}};
  CHECK(paths(params).back() == "e/0/weight");

  layers.reserve(100);
  const auto tx = sgd(0.5);
  State state = tx.init(params);
  tx.step(params, params.to_tree(), state);
  CHECK(Values{vector[1], raw[0], raw[2], scalar, layers[0].weight(0), layers[0].gain} ==
        Values{1, 1.5, 2.5, 3, 3.5, 4});

  layers.emplace_back();
  CHECK_REFUSED(params.to_tree(), "borrowed with 1", "now has 2");
}

TEST_CASE("a borrowed container or filtered tree may be assigned between steps") {
  xt::xarray<float> g{1, 1};
  Tree params{{"a", vec({0, 0})}, {"b", 0.0F}};
  const TreeRef part = filter(params, select({.include = {"a"}}));
  const TreeView grads{{"a", g}};
  const auto tx = sgd(1);
  State state = tx.init(part);
  tx.step(part, grads, state);
  g = g * 2.0F + 1.0F;
  params = scale(params, 10);
  tx.step(part, grads, state);
  check_values(params, {-13, -13, 0});
}

TEST_CASE("column-major and reversed memory give the same logical result") {
  const Tree start = uniform({37, 23}, 1);
  const Tree gradient = uniform({37, 23}, 2);
  const auto tx = lamb(0.1, {.weight_decay = 0.1});
  xt::xarray<float, xt::layout_type::column_major> columns = as_xtensor<float>(start);
  std::vector<float> backwards(start.tensor().size());
  const TensorRef reversed(&backwards.back(), DType::f32, {37, 23}, {-23, -1});
  reversed.copy_from(gradient.tensor());
  CHECK(backwards.back() == gradient.tensor().values<float>()[0]);
  CHECK(columns.data()[1] == start.tensor().values<float>()[23]);

  State state = tx.init(columns);
  tx.step(columns, reversed, state);
  CHECK(identical_bits(columns, train(tx, start, {gradient})));
}

TEST_CASE("overlapping parameters are refused, and interleaved ones are not") {
  std::vector<float> memory(12);
  CHECK_REFUSED((TreeRef{{"decoder", {{"w", memory}}}, {"encoder", memory}}), "'decoder/w'", "'encoder'");
  const auto columns = [&](std::size_t first) {
    return TensorRef(&memory[first], DType::f32, {3, 2}, {4, 1});
  };
  CHECK(TreeRef{{"left", columns(0)}, {"right", columns(2)}}.size() == 2);
  CHECK_REFUSED((TreeRef{{"left", columns(0)}, {"middle", columns(1)}}), "'left'", "'middle'");
  CHECK_REFUSED(TreeRef(TensorRef(memory.data(), DType::f32, {3, 2}, {0, 1})), "same memory");
}

TEST_CASE("copy_from checks everything before it writes") {
  Tree tree{{"a", vec({1})}, {"b", vec({2})}};
  CHECK_REFUSED(TreeRef(tree).copy_from(Tree{{"a", vec({5})}, {"b", vec({6, 7})}}), "'b'", "f32[2]");
  CHECK_REFUSED(TreeRef(tree).copy_from(Tree{{"a", vec({5})}}), "lacks 'b'");
  TreeRef(tree).copy_from(Tree{{"a", absent}, {"b", vec({6}, DType::f64)}});
  check_values(tree, {1, 6});
}

}  // namespace
}  // namespace optx::test
