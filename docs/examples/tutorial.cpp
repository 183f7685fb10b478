// The code of tutorial.md and trees.md.
#include <cassert>
#include <filesystem>
#include <iostream>
#include <optx/optx.hpp>

namespace {

// Of half the squared distance from the parameters to all ones.
optx::Tree gradients(const optx::Tree& params) {
  optx::Tree grads = optx::zeros_like(params);
  for (const char* name : {"kernel", "bias"})
    optx::as_xtensor<float>(grads["dense"][name]) = optx::as_xtensor<float>(params["dense"][name]) - 1.0F;
  return grads;
}

void tutorial() {
  optx::Tree params;
  params["dense"]["kernel"] = xt::xarray<float>{{1, 2}, {3, 4}};
  params["dense"]["bias"] = xt::zeros<float>({2});

  optx::Schedule rate = optx::warmup_cosine_decay_schedule(0.0, 0.1, 20, 200);
  optx::GradientTransformation tx =
      optx::chain(optx::clip_by_global_norm(1.0),
                  optx::adamw(rate, {.weight_decay = 0.01, .mask = optx::select({.min_rank = 2})}));
  std::cout << optx::describe(tx, params);

  optx::State state = tx.init(params);
  for (int step = 0; step < 199; ++step) tx.step(params, gradients(params), state);

  auto [updates, next] = tx.update(gradients(params), state, params);
  params = optx::apply_updates(params, updates);
  state = std::move(next);

  double norm = state.find<optx::ClipByGlobalNormState>().norm;
  double last_rate = state.find<optx::ScaleByScheduleState>().value;
  assert(norm < 0.05 && last_rate == rate(199));

  const std::filesystem::path file = "tutorial.safetensors";
  const optx::Tree trained = params;
  optx::save_checkpoint(file, params, state);

  state = tx.init(params);
  optx::restore_checkpoint(file, params, state);
  assert(params == trained && state.find<optx::ScaleByAdamState>().count == 200);
  std::filesystem::remove(file);
}

struct Linear {
  xt::xarray<float> weight;
  std::vector<float> bias;
  OPTX_FIELDS(weight, bias)
};

void trees() {
  optx::Tree tree{{"scale", 1.0F},
                  {"layers", optx::Tree::list({xt::ones<float>({2}), xt::ones<float>({3})})}};
  auto first = optx::as_xtensor<float>(tree["layers"][0]);  // no copy
  first *= 2.0F;
  assert(optx::paths(tree)[0] == "layers/0" && optx::dot(tree, tree) == 12);

  Linear head{{{1, 2}, {3, 4}}, {0, 0}};
  float columns[6] = {1, 4, 2, 5, 3, 6};
  optx::TreeRef params{{"head", head}, {"body", optx::TensorRef(columns, optx::DType::f32, {2, 3}, {1, 2})}};

  const auto tx = optx::sgd(0.5);
  optx::State state = tx.init(params);
  tx.step(params, params.to_tree(), state);
  assert(head.weight(1, 1) == 2 && columns[1] == 2);
}

}  // namespace

int main() {
  tutorial();
  trees();
}
