// torch_state_steps FOLDER RECIPE STEPS: optx's turn in the runs of torch_state.py.

#include <optx/optx.hpp>

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::filesystem::path folder = argv[1];
  const optx::GradientTransformation tx = optx::build_optimizer(optx::parse_config(argv[2]));
  optx::Tree params = optx::load_tree(folder / "params");
  optx::State state = optx::load_torch_state(folder / "state", tx, params);
  for (int step = 0; step < std::stoi(argv[3]); ++step) {
    optx::Tree grads = optx::load_tree(folder / ("grads" + std::to_string(step)));
    for (const std::string& name : optx::paths(params)) {
      if (!grads.contains(name)) grads[name] = optx::absent;
    }
    tx.step(params, grads, state);
  }
  optx::save_tree(folder / "params", params);
  optx::save_torch_state(folder / "state", tx, params, state);
}
