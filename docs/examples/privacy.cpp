#include <optx/optx.hpp>

int main() {
  xt::xarray<float> weights{0, 0};
  const xt::xarray<float> per_example{{3, 4}, {0, 0.5}, {-1, 1}};  // Three gradients of the weights.
  const auto tx = optx::chain(optx::differentially_private_aggregate(1.0, 0.1), optx::adam(0.1));
  auto state = tx.init(weights);
  tx.step(weights, per_example, state);

  return weights(1) < 0 ? 0 : 1;
}
