// Two libtorch programs in one file, because libtorch's headers are slow to compile.
//
//   torch_example digits CSV       trains a convolutional network on the digits
//   torch_example fine-tune FILE   trains a tagger, saves it to FILE, and teaches it new words

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <iostream>
#include <optx/optx.hpp>
#include <optx/torch.hpp>
#include <string>

#include "dataset.hpp"

namespace {

namespace nn = torch::nn;

double accuracy(const torch::Tensor& logits, const torch::Tensor& labels) {
  return logits.argmax(1).eq(labels).to(torch::kDouble).mean().item<double>();
}

struct DigitsNetwork : nn::Module {
  torch::Tensor forward(const demo::Examples& examples) {
    const torch::Tensor images = torch::tensor(examples.pixels).reshape({-1, 1, 8, 8});
    return head(torch::max_pool2d(conv(images).relu(), 2).flatten(1));
  }

  nn::Conv2d conv = register_module("conv", nn::Conv2d(1, 32, 3));
  nn::Linear head = register_module("head", nn::Linear(32 * 3 * 3, 10));
};

torch::Tensor labels_of(const demo::Examples& examples) {
  return torch::tensor(std::vector<std::int64_t>(examples.labels.begin(), examples.labels.end()));
}

bool learn_digits(const std::string& file) {
  const demo::Dataset data = demo::load_digits(file);
  demo::Batches batches(data.train, 64);
  const std::int64_t steps = 15 * batches.per_epoch();
  DigitsNetwork model;

  auto tx =
      optx::chain(optx::clip_by_global_norm(1.0), optx::adamw(optx::cosine_decay_schedule(0.03, steps)));
  optx::libtorch::Optimizer optimizer(model, tx);
  for (std::int64_t step = 0; step < steps; ++step) {
    const demo::Examples batch = batches.at(step);
    optimizer.zero_grad();
    torch::cross_entropy_loss(model.forward(batch), labels_of(batch)).backward();
    optimizer.step();
  }

  const double share = accuracy(model.forward(data.test), labels_of(data.test));
  std::cout << "test accuracy: " << 100 * share << "%\n";

  model.register_parameter("gain", torch::ones({1}));
  optimizer.rebuild(model);
  return share > 0.96 && optimizer.optx_state().find<optx::ScaleByAdamState>().count == steps;
}

/// Tells the kind of a word: word i is of kind i % 4.
struct Tagger : nn::Module {
  explicit Tagger(std::int64_t words)
      : embedding(register_module("embedding", nn::Embedding(nn::EmbeddingOptions(words, 8).sparse(true)))) {}

  torch::Tensor forward(const torch::Tensor& words) { return head(backbone(embedding(words)).tanh()); }

  nn::Embedding embedding;
  nn::Linear backbone = register_module("backbone", nn::Linear(8, 16));
  nn::Linear head = register_module("head", nn::Linear(16, 4));
};

void train(Tagger& model, const optx::GradientTransformation& tx, const torch::Tensor& words) {
  const optx::TreeRef params = optx::libtorch::parameters(model);
  const optx::TreeView grads = optx::libtorch::gradients(model);
  optx::State state = tx.init(params);
  for (int step = 0; step < 100; ++step) {
    model.zero_grad();
    torch::cross_entropy_loss(model.forward(words), words % 4).backward();
    tx.step(params, grads, state);
  }
}

bool fine_tune(const std::string& file) {
  Tagger pretrained(40);
  train(pretrained, optx::adam(0.02), torch::arange(40));
  optx::save_tree(file, optx::libtorch::read_parameters(pretrained));

  Tagger model(48);
  optx::warm_start(file, optx::libtorch::parameters(model), {.remaps = {{.pattern = "^embedding\\."}}});
  const auto tx = optx::selective_transform(optx::lazy_rows(optx::adam(0.1)),
                                            optx::select({.exclude = {"^embedding\\."}}));
  train(model, tx, torch::arange(40, 48));

  const torch::Tensor words = torch::arange(48);
  const double share = accuracy(model.forward(words), words % 4);
  std::cout << "old and new words tagged rightly: " << 100 * share << "%\n";
  return share == 1 && model.backbone->weight.equal(pretrained.backbone->weight) &&
         model.embedding->weight.slice(0, 0, 40).equal(pretrained.embedding->weight);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string task = argc == 3 ? argv[1] : "";
  if (task != "digits" && task != "fine-tune") {
    std::cerr << "usage: torch_example digits CSV | fine-tune FILE\n";
    return 2;
  }
  torch::manual_seed(0);
  return (task == "digits" ? learn_digits(argv[2]) : fine_tune(argv[2])) ? 0 : 1;
}
