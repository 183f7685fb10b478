#include <optx/losses.hpp>
#include <optx/optx.hpp>

int main() {
  xt::xarray<float> logits = xt::zeros<float>({2, 3});
  const std::vector<int> labels{2, 0};
  const auto tx = optx::adam(0.1);
  auto state = tx.init(logits);
  for (int step = 0; step < 100; ++step) {
    const auto [loss, grad] = optx::softmax_cross_entropy_with_integer_labels(logits, labels).mean();
    tx.step(logits, grad, state);
  }

  return optx::softmax_cross_entropy_with_integer_labels(logits, labels).mean().first < 0.01 ? 0 : 1;
}
