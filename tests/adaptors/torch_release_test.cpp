// The libtorch archives of the release open, and their runs go on as they did. See ../release/README.md.
#include <optx/torch.hpp>

#include "release/torch_runs.hpp"

// libtorch has logging macros of this name.
#undef CHECK
#include "support/catch.hpp"

namespace optx::test::release {

TEST_CASE("every archive of the release opens and continues as it did") {
  const std::filesystem::path folder = OPTX_SOURCE_DIR "/tests/release/archives";
  const Tree weights = load_tree(folder / "weights.safetensors");
  for (const auto& each : torch_transformations()) {
    const std::string& name = each.first;
    CAPTURE(name);
    torch::nn::Linear layer = first_layer();
    libtorch::Optimizer optimizer(layer, each.second);
    libtorch::parameters(layer).copy_from(weights[name]["saved"]);
    torch::load(optimizer, (folder / (name + ".pt")).string());
    train(layer, optimizer, kStepsAfter);
    CHECK(allclose(libtorch::read_parameters(layer), weights[name]["later"], 1e-9, 1e-10));
  }
}

}  // namespace optx::test::release
