// The run behind the stored files, whose Muon took its matrices by their rank. It must never change.
#pragma once

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/serialize.h>

#include <optx/torch.hpp>

namespace optx::test::old_muon {

inline constexpr int kSteps = 3;

struct Model : torch::nn::Module {
  Model() {
    register_module("table", torch::nn::Embedding(7, 2));
    register_module("conv", torch::nn::Conv2d(2, 3, 2));
    register_module("norm", torch::nn::BatchNorm2d(3));
    register_module("head", torch::nn::Linear(3, 2));
    to(torch::kDouble);
    for (const at::Tensor& tensor : parameters())
      tensor.detach().copy_(at::arange(tensor.numel(), torch::kDouble).square().sin().view_as(tensor));
  }

  void train_with(torch::optim::Optimizer& optimizer) {
    for (int step = 0; step < kSteps; ++step) {
      for (const at::Tensor& tensor : parameters()) tensor.mutable_grad() = (3 * tensor.detach()).cos();
      optimizer.step();
    }
  }
};

}  // namespace optx::test::old_muon
