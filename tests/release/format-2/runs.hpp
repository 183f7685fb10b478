// The runs behind the stored files of format 2. They were recorded from these, which must never change.
#pragma once

#include <algorithm>

#include "../runs.hpp"
#include "support/transformations.hpp"

namespace optx::test::release {

/// The bowl's gradients, with every extra argument that a subject of the contract asks for.
inline ExtraArgs bowl_arguments(const TreeView& params, const TreeView& grads) {
  Tree unused = state_like(params);
  return {{"value", bowl(params, unused)},
          {"grad", grads},
          {"value_fn", ValueAndGrad(bowl)},
          {"grad_fn", ValueAndGrad(bowl)},
          {"hessian_diagonal", state_like(params, 3)}};
}

/// A private run gets each gradient as a batch of one example.
inline Tree as_batch(const TreeView& grads) {
  return map(grads, [](const std::string&, const TensorView& leaf) {
    std::vector<std::size_t> shape{1};
    shape.insert(shape.end(), leaf.shape().begin(), leaf.shape().end());
    return Tensor(Tensor(Shape(shape), leaf.to_vector()), leaf.dtype());
  });
}

/// Takes the steps from `first` on. In step 0 "conv" has no gradient, so its count lags behind.
inline void train_from(int first, int steps, const std::string& name, const GradientTransformation& tx,
                       Tree& params, State& state) {
  for (int step = first; step < first + steps; ++step) {
    Tree grads = state_like(params);
    bowl(params, grads);
    if (step == 0) grads["conv"][0] = absent;
    tx.step(params, name.starts_with("dpsgd") ? as_batch(grads) : grads, state,
            bowl_arguments(params, grads));
  }
}

/// The transformation of a checkpoint's metadata: a recipe or a subject's name, and whether it is in 8 bits.
inline GradientTransformation transformation_in(const Metadata& metadata) {
  const GradientTransformation tx =
      metadata.contains("recipe")
          ? build_optimizer(parse_config(metadata.at("recipe")))
          : std::ranges::find(all_transformations(), metadata.at("subject"), &Subject::name)->build();
  return metadata.contains("quantized") ? quantized_state(tx, {.min_size = 0}) : tx;
}

}  // namespace optx::test::release
