// Writes a checkpoint of every kind of state into a folder, with how its run continues. See ../README.md.
#include <algorithm>

#include "../../support/transformations.hpp"
#include "../runs.hpp"

using namespace optx;
using namespace optx::test;

namespace {

const std::map<std::string, std::string> kFurtherRecipes{
    {"garden_amsgrad",
     "{optimizer: {type: adam, adam: {amsgrad: true}}, ema: {average_decay: 0.5},"
     " learning_rate: {type: constant, constant: {learning_rate: 0.05}}}"},
    {"nested",
     "master_weights: {inner: {multi_steps: {every_k_schedule: 2, inner: {lookahead: {sync_period: 2,"
     " slow_step_size: 0.5, inner: {adamw: {learning_rate: 0.05}}}}}}}"},
    {"stored_gradient",
     "chain: [{sgd: {learning_rate: 1}}, {scale_by_backtracking_linesearch: {max_backtracking_steps: 9,"
     " store_grad: true}}]"},
    {"averaged",
     "chain: [{master_weights: {inner: {adam: {learning_rate: 0.05}}}}, {params_ema: {decay: 0.5}}]"},
};

void record(const std::filesystem::path& folder, const std::string& name, const Metadata& metadata) {
  const GradientTransformation tx = release::transformation_of(name, metadata);
  Tree params = release::first_params();
  State state = tx.init(params);
  release::train(tx, params, state, release::kStepsBefore);
  Tree later = params;
  State later_state = state;
  release::train(tx, later, later_state, release::kStepsAfter);
  Tree extra{{"params", later}};
  for (const ParamsEmaState* average : later_state.find_all<ParamsEmaState>())
    extra["average"] = average->ema;
  save_checkpoint(folder / (name + ".safetensors"), params, state, {.metadata = metadata, .extra = extra});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (const auto& [name, tx] : release::written_in_cpp()) record(argv[1], name, {});
  for (const auto& [name, recipe] : kFurtherRecipes) record(argv[1], name, {{"recipe", recipe}});
  for (Subject subject : all_transformations()) {
    if (subject.recipe.empty()) continue;
    std::replace(subject.name.begin(), subject.name.end(), '/', '_');
    record(argv[1], subject.name, {{"recipe", parse_config(subject.recipe).resolved().to_json()}});
  }
}
