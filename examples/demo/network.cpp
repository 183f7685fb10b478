#include "network.hpp"

#include <algorithm>
#include <cmath>
#include <optx/losses.hpp>
#include <random>
#include <span>
#include <xtensor-blas/xblas.hpp>

namespace demo {
namespace {

using Matrix = xt::xtensor<float, 2>;

std::span<float> row(Matrix& matrix, std::size_t index) { return {&matrix(index, 0), matrix.shape(1)}; }

Matrix images(const Examples& examples) {
  Matrix result = Matrix::from_shape({examples.size(), examples.features});
  std::ranges::copy(examples.pixels, result.data());
  return result;
}

/// He's initialisation, which suits ReLU.
optx::Tree init_dense(std::size_t inputs, std::size_t outputs, std::mt19937& random) {
  optx::Tree layer;
  layer["kernel"] = optx::Tensor::zeros(optx::DType::f32, {inputs, outputs});
  layer["bias"] = optx::Tensor::zeros(optx::DType::f32, {outputs});
  std::normal_distribution<float> normal(0, std::sqrt(2 / static_cast<float>(inputs)));
  for (float& weight : layer["kernel"].tensor().values<float>()) weight = normal(random);
  return layer;
}

/// y = x kernel + bias
Matrix dense(const optx::Tree& layer, const Matrix& x) {
  const std::span<const float> bias = layer["bias"].tensor().values<float>();
  Matrix y = Matrix::from_shape({x.shape(0), bias.size()});
  for (std::size_t i = 0; i < y.shape(0); ++i) std::ranges::copy(bias, row(y, i).begin());
  xt::blas::gemm(x, optx::as_xtensor<float>(layer["kernel"]), y, /*transpose_A=*/false, /*transpose_B=*/false,
                 /*alpha=*/1.0F, /*beta=*/1.0F);
  return y;
}

/// The gradients of a dense layer's parameters, from its input and the gradient of its output.
optx::Tree dense_gradients(const Matrix& x, const Matrix& dy) {
  optx::Tree grads;
  grads["kernel"] = optx::Tensor::zeros(optx::DType::f32, {x.shape(1), dy.shape(1)});
  auto kernel = optx::as_xtensor<float>(grads["kernel"]);
  xt::blas::gemm(x, dy, kernel, /*transpose_A=*/true);
  grads["bias"] = xt::sum<float>(dy, {0}, xt::evaluation_strategy::immediate);
  return grads;
}

Matrix relu(Matrix x) {
  for (float& value : x.storage()) value = std::max(value, 0.0F);
  return x;
}

}  // namespace

optx::Tree init_network(std::size_t features, std::size_t hidden, std::size_t classes, optx::DType dtype,
                        unsigned seed) {
  std::mt19937 random(seed);
  optx::Tree params;
  params["hidden"] = init_dense(features, hidden, random);
  params["output"] = init_dense(hidden, classes, random);
  return optx::cast(params, dtype);
}

std::pair<double, optx::Tree> loss_and_gradients(const optx::Tree& stored, const Examples& batch) {
  const optx::Tree params = optx::cast(stored, optx::DType::f32);
  const Matrix x = images(batch);
  const Matrix hidden = relu(dense(params["hidden"], x));
  const Matrix logits = dense(params["output"], hidden);
  const auto [loss, grad] = optx::softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean();
  const Matrix d_logits = grad;

  Matrix d_hidden = Matrix::from_shape(hidden.shape());
  xt::blas::gemm(d_logits, optx::as_xtensor<float>(params["output"]["kernel"]), d_hidden,
                 /*transpose_A=*/false, /*transpose_B=*/true);
  d_hidden *= hidden > 0.0F;

  optx::Tree grads;
  grads["hidden"] = dense_gradients(x, d_hidden);
  grads["output"] = dense_gradients(hidden, d_logits);
  return {loss, std::move(grads)};
}

double accuracy(const optx::Tree& stored, const Examples& examples) {
  const optx::Tree params = optx::cast(stored, optx::DType::f32);
  Matrix logits = dense(params["output"], relu(dense(params["hidden"], images(examples))));
  double correct = 0;
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const std::span<float> values = row(logits, i);
    correct += std::ranges::max_element(values) - values.begin() == examples.labels[i];
  }
  return correct / static_cast<double>(examples.size());
}

}  // namespace demo
