// Writes a checkpoint and a libtorch archive of every subject into a folder, or with --continue how their
// runs go on with this instruction set. See ../README.md.
#include <optx/torch.hpp>

#include "../format-2/torch_runs.hpp"

using namespace optx;
using namespace optx::test;
using namespace optx::test::release;

namespace {

namespace fs = std::filesystem;

const std::map<std::string, std::string> kFurtherRecipes{
    {"adamw_7_bytes",
     "master_weights: {extra_bits: 8, inner: {quantized_state: {min_size: 0, inner: {adamw: {learning_rate: "
     "0.05}}}}}"},
    {"dpsgd", "dpsgd: {learning_rate: 0.05, l2_norm_clip: 1, noise_multiplier: 0, seed: 7, momentum: 0.5}"},
    {"master_weights_16_bits", "master_weights: {extra_bits: 16, inner: {adamw: {learning_rate: 0.05}}}"},
    {"multi_steps_half",
     "multi_steps: {every_k_schedule: 5, accumulator_dtype: f16, inner: {sgd: {learning_rate: 0.05}}}"},
    {"multi_steps_of_5", "multi_steps: {every_k_schedule: 5, inner: {sgd: {learning_rate: 0.05}}}"},
};

std::map<std::string, Metadata> all_runs() {
  std::map<std::string, Metadata> runs;
  for (const auto& [name, recipe] : kFurtherRecipes) runs[name] = {{"recipe", recipe}};
  for (const Subject& subject : all_transformations_and_quantized()) {
    std::string name = subject.name + (subject.is_quantized ? "_q8" : "");
    std::ranges::replace_if(
        name, [](char letter) { return letter == '/' || letter == ' '; }, '_');
    const std::string& recipe =
        std::ranges::find(all_transformations(), subject.name, &Subject::name)->recipe;
    runs[name] = recipe.empty() ? Metadata{{"subject", subject.name}}
                                : Metadata{{"recipe", parse_config(recipe).resolved().to_json()}};
    if (subject.is_quantized) runs[name]["quantized"] = "yes";
  }
  return runs;
}

fs::path checkpoint_of(const fs::path& folder, const std::string& name) {
  return folder / "checkpoints" / (name + ".safetensors");
}
std::string archive_of(const fs::path& folder, const std::string& name) {
  return (folder / "archives" / (name + ".pt")).string();
}

void record(const fs::path& folder) {
  Tree weights;
  for (const auto& [name, metadata] : all_runs()) {
    const GradientTransformation tx = transformation_in(metadata);
    Tree params = first_params();
    State state = tx.init(params);
    train_from(0, kStepsBefore, name, tx, params, state);
    save_checkpoint(checkpoint_of(folder, name), params, state, {.metadata = metadata});
    if (name == "dpsgd") continue;  // A module's gradients are not stacked.

    StoredModel model;
    libtorch::Optimizer optimizer(model, tx);
    model.train_from(0, kStepsBefore, optimizer);
    torch::save(optimizer, archive_of(folder, name));
    weights[name] = libtorch::read_parameters(model).to_tree();
  }
  save_tree(folder / "archived_weights.safetensors", weights);
}

void continue_runs(const fs::path& folder) {
  const Tree weights = load_tree(folder / "archived_weights.safetensors");
  Tree later;
  for (const auto& [name, metadata] : all_runs()) {
    const GradientTransformation tx = transformation_in(metadata);
    Tree params = first_params();
    State state = tx.init(params);
    restore_checkpoint(checkpoint_of(folder, name), params, state);
    train_from(kStepsBefore, kStepsAfter, name, tx, params, state);
    later["checkpoints"][name] = params;
    for (const ParamsEmaState* average : state.find_all<ParamsEmaState>())
      later["averages"][name] = average->ema;
    if (!weights.contains(name)) continue;

    StoredModel model;
    libtorch::Optimizer optimizer(model, tx);
    libtorch::parameters(model).copy_from(weights[name]);
    torch::load(optimizer, archive_of(folder, name));
    model.train_from(kStepsBefore, kStepsAfter, optimizer);
    later["archives"][name] = libtorch::read_parameters(model).to_tree();
  }
  save_tree(folder / ("later_" + std::string(instruction_set()) + ".safetensors"), later);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  argc > 2 ? continue_runs(argv[1]) : record(argv[1]);
}
