#include <torch/torch.h>

#include <memory>

#include "worker.hpp"

namespace bench {
namespace {

std::vector<torch::Tensor> random_parameters(const std::vector<Shape>& shapes) {
  std::vector<torch::Tensor> params;
  for (const Shape& shape : shapes) {
    const std::vector<std::int64_t> sizes(shape.begin(), shape.end());
    params.push_back(torch::empty(sizes).uniform_(-parameter_limit, parameter_limit).requires_grad_());
    params.back().mutable_grad() = torch::empty(sizes).uniform_(-gradient_limit, gradient_limit);
  }
  return params;
}

Step make_step(const std::string& name, const std::vector<Shape>& shapes) {
  using namespace torch::optim;
  const std::vector<torch::Tensor> params = random_parameters(shapes);
  std::shared_ptr<Optimizer> optimizer;
  if (name == "sgd") {
    optimizer = std::make_shared<SGD>(params, SGDOptions(learning_rate).momentum(0.9));
  } else if (name == "adamw" || name == "clip-adamw") {
    optimizer = std::make_shared<AdamW>(params, AdamWOptions(learning_rate).weight_decay(weight_decay));
  } else {
    return nullptr;
  }
  return [params, optimizer, clip = name == "clip-adamw"] {
    if (clip) torch::nn::utils::clip_grad_norm_(params, 1.0);
    optimizer->step();
  };
}

}  // namespace
}  // namespace bench

int main() { bench::serve(TORCH_VERSION, bench::make_step); }
