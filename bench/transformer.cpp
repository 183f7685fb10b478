// Trains a two-layer character transformer, and prints its loss on the last tenth of the text, which it has
// not seen. That is done REPORTS times, evenly spaced, each with the CPU time of the training so far.
//
//     transformer TEXT RECIPE STEPS SEED f32|bf16 [REPORTS]

#include <torch/nn/module.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <ctime>
#include <fstream>
#include <iostream>
#include <iterator>
#include <optx/config.hpp>
#include <optx/torch.hpp>

namespace {

constexpr std::int64_t kSymbols = 128;
constexpr std::int64_t kWidth = 64;
constexpr std::int64_t kHeads = 2;
constexpr std::int64_t kContext = 32;
constexpr std::int64_t kBatch = 8;

struct Layer : torch::nn::Module {
  at::Tensor forward(const at::Tensor& input) {
    const std::vector<at::Tensor> parts = attend(first_norm(input))
                                              .view({-1, kContext, 3, kHeads, kWidth / kHeads})
                                              .permute({2, 0, 3, 1, 4})
                                              .unbind();
    const at::Tensor future = torch::full({kContext, kContext}, -1e9).triu(1);
    const at::Tensor scores = parts[0].matmul(parts[1].transpose(2, 3)) / std::sqrt(kWidth / kHeads) + future;
    const at::Tensor x = input + mix(scores.softmax(-1).matmul(parts[2]).transpose(1, 2).reshape_as(input));
    return x + shrink(expand(second_norm(x)).relu());
  }

  torch::nn::Linear linear(const std::string& name, std::int64_t in, std::int64_t out) {
    return register_module(name, torch::nn::Linear(in, out));
  }
  torch::nn::LayerNorm norm(const std::string& name) {
    return register_module(name, torch::nn::LayerNorm(torch::nn::LayerNormOptions({kWidth})));
  }

  torch::nn::LayerNorm first_norm = norm("first_norm"), second_norm = norm("second_norm");
  torch::nn::Linear attend = linear("attend", kWidth, 3 * kWidth), mix = linear("mix", kWidth, kWidth);
  torch::nn::Linear expand = linear("expand", kWidth, 4 * kWidth),
                    shrink = linear("shrink", 4 * kWidth, kWidth);
};

struct Transformer : torch::nn::Module {
  /// Each window has one symbol more than the context.
  at::Tensor loss(const at::Tensor& windows) {
    const at::Tensor x =
        second->forward(first->forward(at::embedding(symbols, windows.slice(1, 0, kContext)) + places));
    return at::cross_entropy_loss(head(at::layer_norm(x, {kWidth})).flatten(0, 1),
                                  windows.slice(1, 1).flatten());
  }

  at::Tensor symbols = register_parameter("symbols", 0.3 * torch::randn({kSymbols, kWidth}));
  at::Tensor places = register_parameter("places", 0.3 * torch::randn({kContext, kWidth}));
  std::shared_ptr<Layer> first = register_module("first", std::make_shared<Layer>());
  std::shared_ptr<Layer> second = register_module("second", std::make_shared<Layer>());
  torch::nn::Linear head = register_module("head", torch::nn::Linear(kWidth, kSymbols));
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6 && argc != 7)
    return std::cerr << "usage: transformer TEXT RECIPE STEPS SEED f32|bf16 [REPORTS]\n", 2;
  std::ifstream file(argv[1], std::ios::binary);
  const std::vector<std::uint8_t> bytes{std::istreambuf_iterator<char>(file), {}};
  const at::Tensor text = at::tensor(bytes).to(at::kLong).clamp_max(kSymbols - 1);
  const std::int64_t cut = text.size(0) / 10 * 9;
  const at::Tensor windows = text.slice(0, 0, cut).unfold(0, kContext + 1, 1);
  const optx::DType dtype = std::string_view(argv[5]) == "bf16" ? optx::DType::bf16 : optx::DType::f32;

  // The model computes in f32 either way, from parameters and to gradients of `dtype`.
  torch::manual_seed(std::stoul(argv[4]));
  Transformer model;
  const optx::TreeRef weights = optx::libtorch::parameters(model);
  const optx::TreeView grads = optx::libtorch::gradients(model);
  optx::Tree params = optx::cast(weights, dtype);
  const optx::GradientTransformation tx = optx::build_optimizer(optx::load_config(argv[2]));
  optx::State state = tx.init(params);
  weights.copy_from(params);
  const int steps = std::stoi(argv[3]);
  const int reports = argc == 7 ? std::stoi(argv[6]) : 1;
  double seconds = 0;
  for (int report = 1, step = 0; report <= reports; ++report) {
    const std::clock_t start = std::clock();
    for (; step < steps * report / reports; ++step) {
      model.zero_grad();
      model.loss(windows.index_select(0, torch::randint(windows.size(0), {kBatch}, at::kLong))).backward();
      tx.step(params, optx::cast(grads, dtype), state);
      weights.copy_from(params);
    }
    seconds += static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    const at::NoGradGuard evaluating;
    std::cout << "step " << step << " seconds " << seconds << " loss "
              << model.loss(text.slice(0, cut).unfold(0, kContext + 1, 8 * kContext)).item<double>() << '\n';
  }
}
