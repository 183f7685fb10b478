#include <cassert>
#include <iostream>
#include <optx/optx.hpp>

int main() {
  const optx::Tree params{{"w", optx::Tensor::full(optx::DType::f32, {1000, 1000}, 1)}};
  const optx::Tree grads = optx::zeros_like(params);

  const auto tx = optx::chain(optx::clip_by_global_norm(1.0), optx::adamw(1e-3));
  const optx::StepCost cost = optx::explain(tx, params, grads, tx.init(params));
  std::cout << cost;

  assert(cost.passes == 2 && cost.bytes_moved == 32'000'000 && cost.scratch_bytes == 0);
}
