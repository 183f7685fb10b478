// A training run whose gradients are all 1, so that an Adam step is as long as its rate.
#pragma once

#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {

struct SteadyRun {
  SteadyRun(GradientTransformation transformation, Tree start)
      : tx(std::move(transformation)), params(std::move(start)), state(tx.init(params)) {}

  SteadyRun& step(int times = 1, double gradient = 1) {
    for (int i = 0; i < times; ++i) tx.step(params, state_like(params, gradient), state);
    return *this;
  }

  /// Steps on which one leaf has no gradient.
  SteadyRun& step_without(const char* key, int times = 1) {
    Tree grads = state_like(params, 1);
    grads[key] = absent;
    for (int i = 0; i < times; ++i) tx.step(params, grads, state);
    return *this;
  }

  /// The first value of a leaf.
  double operator[](const char* key) const { return params[key].tensor().to_vector().front(); }

  double next_move(const char* key, double gradient = 1) {
    const double before = (*this)[key];
    return step(1, gradient)[key] - before;
  }

  GradientTransformation tx;
  Tree params;
  State state;
};

/// The rate t / 1000 at step t.
inline Schedule ramp() { return linear_schedule(0, 1, 1000); }

inline Tree zeros(std::initializer_list<const char*> keys) {
  Tree tree;
  for (const char* key : keys) tree[key] = 0.0;
  return tree;
}

inline Tree half(double value, std::size_t size = 1) { return Tensor::full(DType::bf16, {size}, value); }

}  // namespace optx::test
