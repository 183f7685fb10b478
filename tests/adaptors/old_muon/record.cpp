// Wrote the files of this folder, which is its argument. It was linked with the library of commit ede679d.
#include <optx/optx.hpp>
#include <optx/torch.hpp>

#include "run.hpp"

int main(int, char** argv) {
  using namespace optx;
  const std::filesystem::path folder = argv[1];
  for (const std::string name : {"muon", "normuon"}) {
    test::old_muon::Model model;
    libtorch::Optimizer optimizer(model, name == "muon" ? muon(0.1) : normuon(0.1));
    model.train_with(optimizer);
    torch::save(optimizer, (folder / (name + ".pt")).string());
    const Tree saved = libtorch::read_parameters(model).to_tree();
    const State state = optimizer.optx_state();
    model.train_with(optimizer);
    save_checkpoint(folder / (name + ".safetensors"), saved, state,
                    {.extra = libtorch::read_parameters(model)});
  }
}
