#include "optx/losses.hpp"

#include <cmath>
#include <set>

#include "config/reference.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

using detail::ConfigNode;

/// The value and the gradients of one recorded call.
template <class T>
std::vector<Tensor> replay(const ConfigNode& recorded) {
  const std::string& name = recorded.find("function")->text;
  const ConfigNode& options = *recorded.find("options");
  std::vector<Tensor> given;
  for (const ConfigNode& each : recorded.find("arguments")->children())
    given.push_back(tensor_of(each, dtype_of<T>()));
  const xt::xarray<T> x = as_xtensor<T>(given[0]);
  const std::optional<TreeView> y = given.size() > 1 ? std::optional<TreeView>(given[1]) : std::nullopt;
  const auto number = [&](const char* key, double usual) {
    return options.has(key) ? std::stod(options.find(key)->text) : usual;
  };
  const auto whole = [&](const char* key, double usual) {
    return static_cast<std::int64_t>(number(key, usual));
  };
  const auto flag = [&](const char* key, bool usual) {
    return options.has(key) ? options.find(key)->text == "true" : usual;
  };
  const auto tree = [&](const char* key, DType dtype) {
    return options.has(key) ? std::optional<TreeView>(Tree(tensor_of(*options.find(key), dtype)))
                            : std::nullopt;
  };
  const auto both = [](Loss<T> loss) {
    return std::vector<Tensor>{std::move(loss.value), std::move(loss.grad)};
  };

  if (name == "dice_loss") {
    DiceLossOptions own{tree("class_weights", DType::f64),
                        number("smooth", 1),
                        number("alpha", 0.5),
                        number("beta", 0.5),
                        flag("apply_softmax", true),
                        options.has("reduction") ? options.find("reduction")->text : "mean",
                        flag("ignore_background", false)};
    if (options.has("axis")) {
      const Values axes = numbers(options.find("axis"));
      own.axis.emplace(axes.begin(), axes.end());
    }
    return both(dice_loss(x, given[1], own));
  }
  const ClassAxisOptions classes{whole("axis", -1), tree("where", DType::boolean)};
  const CosineOptions angles{number("epsilon", 0), classes.axis, classes.where};
  if (name == "squared_error") return both(squared_error(x, y));
  if (name == "l2_loss") return both(l2_loss(x, y));
  if (name == "huber_loss") return both(huber_loss(x, y, {number("delta", 1)}));
  if (name == "log_cosh") return both(log_cosh(x, y));
  if (name == "hinge_loss") return both(hinge_loss(x, given[1]));
  if (name == "sigmoid_binary_cross_entropy") return both(sigmoid_binary_cross_entropy(x, given[1]));
  if (name == "sigmoid_focal_loss") {
    return both(options.has("alpha")
                    ? sigmoid_focal_loss(x, given[1], {number("alpha", 0), number("gamma", 0)})
                    : sigmoid_focal_loss(x, given[1]));
  }
  if (name == "softmax_cross_entropy") return both(softmax_cross_entropy(x, given[1], classes));
  if (name == "softmax_cross_entropy_with_integer_labels")
    return both(softmax_cross_entropy_with_integer_labels(x, Tensor(given[1], DType::i32), classes));
  if (name == "kl_divergence") return both(kl_divergence(x, given[1], classes));
  if (name == "smooth_labels") return {smooth_labels(x, given[1].item(), classes)};
  if (name == "cosine_similarity") return both(cosine_similarity(x, given[1], angles));
  if (name == "cosine_distance") return both(cosine_distance(x, given[1], angles));
  if (name == "ntxent") return both(ntxent(x, given[1], {number("temperature", 0.07)}));
  if (name == "ctc_loss")
    return both(
        ctc_loss(x, given[1], given[2], given[3], {whole("blank_id", 0), number("log_epsilon", -1e5)}));
  REQUIRE(name == "triplet_margin_loss");
  const TripletLoss<T> loss =
      triplet_margin_loss(x, given[1], given[2],
                          {classes.axis, number("norm_degree", 2), number("margin", 1), number("eps", 1e-6)});
  return {loss.value, loss.grad, loss.positives_grad, loss.negatives_grad};
}

TEMPLATE_TEST_CASE("losses give optax's values and jax.grad's gradients", "[recorded]", float, double) {
  const ConfigNode file = read_reference("functions.json");
  std::set<std::string> followed;
  for (const ConfigNode& recorded : file.find("losses")->children()) {
    CAPTURE(*followed.insert(recorded.find("function")->text).first, recorded.place.line);
    const std::vector<Tensor> got = replay<TestType>(recorded);
    const std::span<const ConfigNode> expected = recorded.find("results")->children();
    REQUIRE(got.size() == expected.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      CAPTURE(i, flat(got[i]));
      CHECK(got[i].dtype() == dtype_of<TestType>());
      CHECK(allclose(got[i], tensor_of(expected[i], DType::f64), sizeof(TestType) == 4 ? 1e-6 : 1e-9, 1e-10));
    }
  }
  CHECK(followed.size() == 17);
}

TEST_CASE("masked classes, huge logits and zero vectors leave losses finite") {
  const xt::xarray<float> logits{{0, -INFINITY, 0}, {-INFINITY, -INFINITY, -INFINITY}};
  const Loss<float> dense = softmax_cross_entropy(logits, xt::xarray<float>{{1, 0, 0}, {0, 0, 0}});
  check_values(dense.value, {std::log(2), 0});
  check_values(dense.grad, {-0.5, 0, 0.5, 0, 0, 0});
  const Loss<float> padded = softmax_cross_entropy_with_integer_labels(
      logits, std::vector{0, -100}, {.where = xt::xarray<bool>{true, false}});
  CHECK((padded.value == dense.value && padded.grad == dense.grad));
  check_values(kl_divergence(logits, xt::xarray<float>{{1, 0, 0}, {0, 0, 0}}).value, {0, 0});

  const Loss<float> focal =
      sigmoid_focal_loss(xt::xarray<float>{1e4, -1e4, 1e4, INFINITY}, std::vector{1, 1, 0, 1});
  check_values(focal.value, {0, 1e4, 1e4, 0});
  check_values(focal.grad, {0, -1, 1, 0});

  const xt::xarray<double> zeros{{0, 0}, {0, 0}};
  check_values(cosine_distance(zeros, 1).value, {1, 1});
  check_values(cosine_distance(zeros, 1).grad, {0, 0, 0, 0});
  check_values(ntxent(zeros + 1, std::vector{0, 1}).value, {0});
  check_values(ntxent(zeros + 1, std::vector{0, 0}).grad, {0, 0, 0, 0});
  check_values(triplet_margin_loss(zeros, zeros, zeros, {.eps = 0}).grad, {0, 0, 0, 0});
  check_values(triplet_margin_loss(zeros, zeros + 2, zeros - 1, {.norm_degree = 1, .eps = 0}).value, {3, 3});
  CHECK(log_cosh(xt::xarray<double>{1e-10}).value(0) == Approx(5e-21).epsilon(1e-12).margin(0));
  CHECK(std::isnan(softmax_cross_entropy(xt::xarray<double>{NAN, 1}, 0.5).value()));
}

TEST_CASE("padding does not count in a mean") {
  const xt::xarray<double> x{{1, 2}, {NAN, 5}}, first{{1, 2}}, labels{0.25, 0.75};
  const xt::xarray<bool> kept = xt::reshape_view(xt::xarray<bool>{true, false}, {2, 1});
  const auto check_same = [](const Loss<double>& padded, const Loss<double>& alone) {
    const auto [mean, grad] = padded.mean();
    CHECK(mean == alone.mean().first);
    Values expected = flat(alone.mean().second);
    expected.resize(grad.size());
    CHECK(flat(grad) == expected);
  };
  check_same(softmax_cross_entropy(x, labels, {.where = kept}), softmax_cross_entropy(first, labels));
  check_same(softmax_cross_entropy_with_integer_labels(x, std::vector{0, -100},
                                                       {.where = xt::xarray<bool>{true, false}}),
             softmax_cross_entropy_with_integer_labels(first, std::vector{0}));
  check_same(kl_divergence(x, labels, {.where = kept}), kl_divergence(first, labels));
  check_same(cosine_distance(x, labels, {.where = kept}), cosine_distance(first, labels));
  check_same(cosine_similarity(x, labels, {.where = kept}), cosine_similarity(first, labels));
  const xt::xarray<double> frames{{{1, 2}}, {{3, 4}}}, paddings = 1.0 * !kept,
                                                       zero = xt::zeros<double>({1, 1});
  check_same(ctc_loss(frames, paddings, 1 + 0 * paddings, paddings),
             ctc_loss(xt::xarray<double>{{{1, 2}}}, zero, zero + 1, zero));
  CHECK(softmax_cross_entropy(x, labels, {.where = false}).mean().first == 0);

  const auto [value, grad] = l2_loss(first);
  check_values(value, {0.5, 2});
  check_values(grad, {1, 2});
}

TEST_CASE("a class that is left out has no label and no share") {
  const xt::xarray<double> logits{{0, 0, 5}, {0, 0, 5}}, one_hot{{0, 0, 1}, {1, 0, 0}};
  const xt::xarray<bool> kept{{true, true, false}};
  for (const Loss<double>& loss :
       {softmax_cross_entropy(logits, one_hot, {.where = kept}),
        softmax_cross_entropy_with_integer_labels(logits, std::vector{2, 0}, {.where = kept})}) {
    check_values(loss.value, {0, std::log(2)});
    check_values(loss.grad, {0, 0, 0, -0.5, 0.5, 0});
    CHECK(loss.mean().first == Approx(std::log(2)));
  }
  check_values(smooth_labels(xt::xarray<double>{{1, 0, 0}}, 0.1, {.where = kept}), {0.95, 0.05, 0});
}

TEST_CASE("rounding takes no loss below 0") {
  const xt::xarray<float> zero = xt::zeros<float>({1, 1}), unpadded = xt::zeros<float>({1, 2});
  for (unsigned margin = 15; margin <= 60; ++margin) {
    CAPTURE(margin);
    const auto high = static_cast<float>(margin);
    const float ctc = ctc_loss(xt::xarray<float>{{{0, high}, {0, high}}}, unpadded, zero + 1, zero).value(0);
    CHECK((ctc >= 0 && ctc < 1e-12));
    CHECK(softmax_cross_entropy_with_integer_labels(xt::xarray<double>{0, high}, 1).value() ==
          Approx(std::exp(-1.0 * margin)).epsilon(1e-6).margin(0));
    const Tensor random = uniform({7}, margin, DType::f64);
    const xt::xarray<double> x = as_xtensor<double>(random), p = xt::exp(x) / xt::sum(xt::exp(x));
    CHECK(cosine_distance(x, x).value() >= 0);
    CHECK(kl_divergence(xt::cast<float>(xt::log(p)), p).value() >= 0);
  }
}

TEST_CASE("losses take views and expressions, and average") {
  const xt::xtensor<double, 2, xt::layout_type::column_major> predictions{{1, 2}, {3, 4}};
  const auto [loss, grad] = l2_loss(predictions, 2 * predictions).mean();
  CHECK(loss == 3.75);
  check_values(grad, {-0.25, -0.5, -0.75, -1});
  CHECK(softmax_cross_entropy(xt::xarray<float>(xt::zeros<float>({0, 3})), 0).mean().first == 0);
}

TEST_CASE("losses refuse what does not fit") {
  const xt::xarray<float> pair{{1.0F, 2.0F}}, frames{{{1.0F, 2.0F}}}, column = xt::ones<float>({2, 1}),
                                                                      none = xt::zeros<float>({1, 1});
  CHECK_REFUSED(squared_error(column, std::vector{1, 2}), "squared_error", "[2, 1]", "[2]");
  CHECK_REFUSED(huber_loss(column, std::vector{1, 2}), "huber_loss", "broadcast", "[2, 1]", "[2]");
  CHECK_REFUSED(huber_loss(column, {}, {.delta = NAN}), "huber_loss: delta");
  CHECK_REFUSED(hinge_loss(column, Tree{{"a", 1.0}}), "hinge_loss", "targets", "dict");
  CHECK_REFUSED(sigmoid_binary_cross_entropy(column, -1), "sigmoid_binary_cross_entropy: labels", "-1");
  CHECK_REFUSED(softmax_cross_entropy(pair, 0, {.axis = 2}), "axis", "[1, 2]");
  CHECK_REFUSED(softmax_cross_entropy_with_integer_labels(pair, std::vector{2}), "label 0", "[0, 2)");
  CHECK_REFUSED(softmax_cross_entropy_with_integer_labels(pair, std::vector{1.0}), "integer labels");
  CHECK_REFUSED(kl_divergence(pair, -1), "kl_divergence: targets");
  CHECK_REFUSED(dice_loss(pair, pair, {.apply_softmax = false}), "add up to 1", "3");
  CHECK_REFUSED(dice_loss(pair, pair, {.reduction = "max"}), "reduction", "'max'");
  CHECK_REFUSED(ntxent(pair, std::vector{0}, {.temperature = 0}), "ntxent: temperature");
  CHECK_REFUSED(ctc_loss(frames, none, none + 2, none), "label 0 of sequence 0", "2");
  CHECK_REFUSED(ctc_loss(frames, none + 0.5, none, none), "logit_paddings", "0.5");
  CHECK_REFUSED(ctc_loss(frames, none, pair - 1, 2 - pair), "come last");
  CHECK_REFUSED(ctc_loss(frames, none, none, none, {.blank_id = 2}), "blank_id");
}

}  // namespace
}  // namespace optx::test
