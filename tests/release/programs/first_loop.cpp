#include <optx/optx.hpp>

int main() {
  xt::xarray<float> w = {0, 0}, target = {3, -1}, grad;
  auto tx = optx::chain(optx::clip_by_global_norm(1.0), optx::adamw(0.05));
  auto state = tx.init(w);
  for (int step = 0; step < 500; ++step) {
    grad = 2.0F * (w - target);  // of the squared distance to the target
    tx.step(w, grad, state);
  }
  return xt::allclose(w, target, 1e-2) ? 0 : 1;
}
