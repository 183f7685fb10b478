// The libtorch runs behind the stored archives of format 2. They must never change.
#pragma once

#include <torch/nn/module.h>
#include <torch/serialize.h>

#include <optx/torch.hpp>

#include "runs.hpp"

namespace optx::test::release {

/// The leaves of `first_params`, and one that is frozen until the archive has been saved.
struct StoredModel : torch::nn::Module {
  StoredModel() {
    register_parameter("conv", at::zeros({2, 1, 2}, at::kDouble));
    register_parameter("dense_bias", at::zeros({3}, at::kBFloat16));
    register_parameter("dense_kernel", at::zeros({3, 4}));
    register_parameter("embedding", at::zeros({4, 3}));
    register_parameter("late", at::zeros({5}), false);
    double phase = 0;
    const TreeRef params = libtorch::parameters(*this);
    params.copy_from(map(params, [&](const std::string&, const TensorView& leaf) {
      return wave(leaf.shape(), leaf.dtype(), ++phase);
    }));
  }

  void train_from(int first, int steps, libtorch::Optimizer& optimizer) {
    for (int step = first; step < first + steps; ++step) {
      const TreeView params = libtorch::read_parameters(*this);
      Tree grads = zeros_like(params);
      bowl(params, grads);
      if (step < kStepsBefore) grads["late"] = absent;
      for (auto& each : named_parameters()) {
        if (grads[each.key()].kind() == TreeKind::absent) continue;
        const std::vector<double> values = grads[each.key()].tensor().to_vector();
        each->mutable_grad() = at::tensor(values, at::kDouble).to(each->dtype()).reshape(each->sizes());
      }
      optimizer.step(bowl_arguments(params, grads));
    }
  }
};

}  // namespace optx::test::release
