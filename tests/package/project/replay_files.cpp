// `replay_files write` makes the replay scripts' inputs, and `replay_files check OUT...` checks results.

#include <fstream>
#include <optx/optx.hpp>
#include <string>

namespace {

constexpr int kSteps = 4;

optx::Tree filled(float weight, float bias) {
  return {{"bias", bias}, {"dense", {{"kernel", optx::Tensor::full(optx::DType::f32, {2, 3}, weight)}}}};
}

// Steps 0 and 1 run on 3 ranks and the others on 2. Either way the ranks' offsets cancel.
optx::Tree gradient(int step, float offset) { return filled(static_cast<float>(step) + offset, 1 - offset); }

void write() {
  std::ofstream("config.yaml")
      << "chain: [{clip_by_global_norm: {max_norm: 2}}, {adam: {learning_rate: 0.1}}]\n";
  optx::save_tree("params", filled(1, 2));
  for (int step = 0; step < kSteps; ++step) {
    const float offsets[] = {-3, 3, 0};
    for (int rank = 0; rank < 3; ++rank)
      optx::save_tree("grads" + std::to_string(step) + "." + std::to_string(rank),
                      gradient(step, offsets[rank]));
  }
}

bool is_right(const char* file) {
  const auto tx = optx::chain(optx::clip_by_global_norm(2), optx::adam(0.1));
  optx::Tree params = filled(1, 2);
  auto state = tx.init(params);
  for (int step = 0; step < kSteps; ++step) tx.step(params, gradient(step, 0), state);
  return optx::allclose(optx::load_tree(file), params);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2) write();
  for (int i = 2; i < argc; ++i) {
    if (!is_right(argv[i])) return 1;
  }
}
