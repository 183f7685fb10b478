// The libtorch runs behind the stored archives. They were recorded from these, which must never change.
#pragma once

#include <torch/nn/modules/linear.h>
#include <torch/serialize.h>

#include <optx/torch.hpp>

#include "runs.hpp"

namespace optx::test::release {

inline std::map<std::string, GradientTransformation> torch_transformations() {
  const auto recipe = [](const char* text) { return build_optimizer(parse_config(text)); };
  std::map<std::string, GradientTransformation> all = written_in_cpp();
  all.emplace("adamw", adamw(linear_schedule(0.1, 0, 9)));
  all.emplace("adamax", adamax(0.05));
  all.emplace("adafactor", adafactor(0.05, {.min_dim_size_to_factor = 2}));
  all.emplace("lbfgs", lbfgs());
  all.emplace("groups",
              recipe("multi_transform: {transforms: {a: {schedule_free_adamw: {learning_rate: 0.05}},"
                     " b: {lookahead: {inner: {optimistic_adam_v2: {learning_rate: 0.05}},"
                     " sync_period: 2, slow_step_size: 0.5}}},"
                     " param_labels: [{match: bias, label: a}, {label: b}]}"));
  return all;
}

inline torch::nn::Linear first_layer() {
  torch::nn::Linear layer(5, 3);
  layer->to(torch::kDouble);
  libtorch::parameters(layer).copy_from(
      Tree{{"bias", wave({3}, DType::f64, 1)}, {"weight", wave({3, 5}, DType::f64, 2)}});
  return layer;
}

inline void train(torch::nn::Linear& layer, libtorch::Optimizer& optimizer, int steps) {
  const at::Tensor x = at::arange(40, torch::kDouble).square().sin().reshape({8, 5});
  for (int step = 0; step < steps; ++step) {
    optimizer.step([&] {
      optimizer.zero_grad();
      at::Tensor loss = (layer(x) - x.sum(1, true)).square().mean();
      loss.backward();
      return loss;
    });
  }
}

}  // namespace optx::test::release
