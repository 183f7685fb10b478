// Writes libtorch archives of optimizers into a folder, with how their runs continue. See ../README.md.
#include <optx/torch.hpp>

#include "../torch_runs.hpp"

using namespace optx;
using namespace optx::test::release;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  Tree weights;
  for (const auto& [name, tx] : torch_transformations()) {
    torch::nn::Linear layer = first_layer();
    libtorch::Optimizer optimizer(layer, tx);
    train(layer, optimizer, kStepsBefore);
    torch::save(optimizer, (folder / (name + ".pt")).string());
    weights[name]["saved"] = libtorch::read_parameters(layer).to_tree();
    train(layer, optimizer, kStepsAfter);
    weights[name]["later"] = libtorch::read_parameters(layer).to_tree();
  }
  save_tree(folder / "weights.safetensors", weights);
}
