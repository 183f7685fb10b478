#include <cmath>

#include "config/reference.hpp"
#include "optx/optimizers/factored.hpp"
#include "optx/transforms/averaging.hpp"
#include "support/catch.hpp"
#include "support/transformations.hpp"

using namespace optx;

namespace {

/// From {"a/b": {shape, values}}.
Tree tree_of(const detail::ConfigNode& leaves, DType dtype) {
  Tree tree;
  for (const detail::ConfigNode& leaf : leaves.children()) {
    const std::vector<double> extents = test::numbers(leaf.find("shape"));
    const Shape shape = Shape::from(std::vector<std::size_t>(extents.begin(), extents.end()));
    const std::size_t slash = leaf.key.find('/');
    tree[leaf.key.substr(0, slash)][leaf.key.substr(slash + 1)] =
        Tensor(shape, test::numbers(leaf.find("values")));
  }
  return cast(tree, dtype);
}

Tree after_two_steps(const GradientTransformation& tx, Tree params, const Tree& grads) {
  State state = tx.init(params);
  tx.step(params, grads, state);
  tx.step(params, grads, state);
  return params;
}

GradientTransformation garden(const std::string& optimizer, const ScalarOrSchedule& rate = 0.1) {
  return build_optimizer(parse_config("optimizer: {" + optimizer + "}"), rate);
}

const Tree start = std::vector<float>{1, 2}, slope = std::vector<float>{3, 4};

}  // namespace

TEST_CASE("Model Garden optimizers follow TensorFlow's recorded runs") {
  const detail::ConfigNode file = test::read_reference("garden_steps.json");
  const double rtol = std::stod(file.find("tolerance")->find("rtol")->text);
  const double atol = std::stod(file.find("tolerance")->find("atol")->text);
  const test::Folder folder;
  for (const detail::ConfigNode& item : file.find("cases")->children()) {
    const Config given = test::config_of(item.find("config"));
    save_config(folder.path() / "a.yaml", given);
    for (const auto& [config, dtype] :
         {std::pair(given, DType::f32), {load_config(folder.path() / "a.yaml"), DType::f64}}) {
      INFO(item.find("name")->text << " in " << to_string(dtype));
      const GradientTransformation tx = build_optimizer(config);
      Tree params = tree_of(*item.find("params"), dtype);
      State state = tx.init(params);
      for (const auto& grads : item.find("grads")->children()) tx.step(params, tree_of(grads, dtype), state);
      CHECK(allclose(params, tree_of(*item.find("expected_params"), dtype), rtol, atol));
      if (const detail::ConfigNode* average = item.find("expected_ema")) {
        CHECK(allclose(state.find<ParamsEmaState>().ema, tree_of(*average, dtype), rtol, atol));
      }
    }
  }
}

TEST_CASE("Model Garden optimizers with their defaults give the worked values") {
  const std::pair<std::string, std::vector<double>> cases[] = {{"sgd", {0.4, 1.2}},
                                                               {"rmsprop", {0.454357, 1.454357}},
                                                               {"adam", {0.8, 1.8}},
                                                               {"adamw", {0.8, 1.8}},
                                                               {"lamb", {0.698685, 1.698685}},
                                                               {"lars", {0.999611, 1.999481}},
                                                               {"adagrad", {0.830036, 1.829711}}};
  for (const auto& [type, expected] : cases) {
    CAPTURE(type);
    CHECK(allclose(after_two_steps(garden("type: " + type), start, slope), expected, 0, 2e-6));
  }
}

TEST_CASE("the Model Garden's momentum keeps the rate that a gradient came with") {
  const auto tx = garden("sgd: {momentum: 0.9}", [](std::int64_t step) { return step == 0 ? 0.1 : 0.05; });
  CHECK(allclose(after_two_steps(tx, start, slope), std::vector{0.28, 1.04}, 0, 2e-6));
}

TEST_CASE("the older form builds each optimizer with its own default rate") {
  for (const std::string type : {"sgd", "rmsprop", "adam", "adamw", "lamb"}) {
    const auto older = build_optimizer(parse_config("optimizer: {type: " + type + "}"));
    CHECK(after_two_steps(older, start, slope) ==
          after_two_steps(garden("type: " + type, type == "sgd" ? 0.01 : 0.001), start, slope));
  }
}

TEST_CASE("Model Garden patterns") {
  const Tree params{{"dense", {{"bias", 1.0}, {"kernel", 1.0}}}};
  const auto decays_bias = [&](const std::string& lists) {
    const Tree moved =
        after_two_steps(garden("adamw: {weight_decay_rate: 1, " + lists + "}"), params, zeros_like(params));
    CHECK(moved["dense"]["kernel"].tensor().item() == Approx(0.81));
    return moved["dense"]["bias"].tensor().item() != 1;
  };
  for (const std::string pattern : {"bias$", "bias:0", "\\Adense/b", "(?P<x>bias)\\Z", "^(?!.*kernel)",
                                    "(?i)\\SE/[A-B]IAS", "^dense/.{,4}$"}) {
    CAPTURE(pattern);
    CHECK_FALSE(decays_bias("exclude_from_weight_decay: ['" + pattern + "']"));
  }
  CHECK(decays_bias("exclude_from_weight_decay: [Bias, nothing]"));
  CHECK(decays_bias("exclude_from_weight_decay: [dense], include_in_weight_decay: '(bias|kernel):0$'"));
  const Tree upper{{"BIAS", 1.0}};
  CHECK(after_two_steps(garden("adamw: {weight_decay_rate: 1, exclude_from_weight_decay: '(?i)bias'}"), upper,
                        zeros_like(upper)) == upper);
  CHECK_REFUSED(garden("lars: {exclude_from_weight_decay: [a,\n '(']}"), "<string>:2",
                "exclude_from_weight_decay", "regular expression");

  // Without a list of its own, adaptation skips what weight decay does.
  const Tree moved = after_two_steps(
      garden("lars: {momentum: 0, exclude_from_weight_decay: [bias], exclude_from_layer_adaptation: []}"),
      params, params);
  CHECK(moved["dense"]["bias"].tensor().item() == Approx(0.8));
  CHECK(moved["dense"]["kernel"].tensor().item() == Approx(0.9999 * 0.9999));
}

TEST_CASE("the Model Garden's adafactor is optax's") {
  const Tree params = test::sample_tree(0), grads = test::sample_tree(1);
  const auto tx = garden(
      "adafactor: {min_dim_size_to_factor: 3, beta1: 0.5, decay_rate: 0.6, weight_decay: 0.1,"
      " include_in_weight_decay: [kernel]}");
  const auto expected = adafactor(0.1, {.min_dim_size_to_factor = 3,
                                        .decay_rate = 0.6,
                                        .momentum = 0.5,
                                        .weight_decay_rate = 0.1,
                                        .weight_decay_mask = select({.include = {"kernel"}})});
  CHECK(allclose(after_two_steps(tx, params, grads), after_two_steps(expected, params, grads), 1e-6, 1e-7));
}

TEST_CASE("adafactor_keras factors the last two axes, however short") {
  // Each matrix of the stack has rank 1, so its factors are exact and the first step is the gradient's sign.
  // The two longest axes would not give that.
  const Tensor grads({3, 2, 2}, std::vector<double>{1, 2, 3, 6, -5, 1, -10, 2, 7, 7, 1, 1});
  Tree params = Tensor::full(DType::f64, grads.shape(), 2);
  const auto tx = garden("type: adafactor_keras");
  State state = tx.init(params);
  tx.step(params, grads, state);
  for (std::size_t i = 0; i < grads.size(); ++i) {
    CHECK(params.tensor().to_vector()[i] == Approx(2 - std::copysign(0.2, grads.to_vector()[i])));
  }
}
