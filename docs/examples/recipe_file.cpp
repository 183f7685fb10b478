#include <cmath>
#include <fstream>
#include <optx/optx.hpp>

int main() {
  std::ofstream("optimizer.yaml") << R"(
chain:
  - clip_by_global_norm: {max_norm: 1}
  - sgd: {learning_rate: 0.1}
)";
  optx::Tree params = 2.0;
  const optx::Tree grads = 4.0;

  const optx::Config config = optx::load_config("optimizer.yaml");
  const optx::GradientTransformation tx = optx::build_optimizer(config);
  optx::State state = tx.init(params);
  tx.step(params, grads, state);

  return std::abs(params.tensor().item() - 1.9) < 1e-12 ? 0 : 1;
}
