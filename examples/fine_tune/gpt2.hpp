// GPT-2 under the names that transformers gives its weights, with LoRA adapters (Hu et al. 2021,
// arXiv:2106.09685) and rows for new tokens.
#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/normalization.h>

#include <cmath>
#include <memory>

namespace fine_tune {

namespace nn = torch::nn;

struct Sizes {
  std::int64_t tokens, new_tokens, positions, width, heads, layers;
  double epsilon;

  nn::LayerNorm layer_norm() const { return nn::LayerNorm(nn::LayerNormOptions({width}).eps(epsilon)); }
};

/// Its weight has the inputs first. The adapter adds nothing at the start.
struct Dense : nn::Module {
  static constexpr std::int64_t kRank = 8;

  Dense(std::int64_t in, std::int64_t out)
      : weight(register_parameter("weight", torch::empty({in, out}))),
        bias(register_parameter("bias", torch::empty({out}))),
        lora_a(register_parameter("lora_a", torch::randn({in, kRank}) / std::sqrt(in))),
        lora_b(register_parameter("lora_b", torch::zeros({kRank, out}))) {}

  torch::Tensor forward(const torch::Tensor& x) const {
    return x.matmul(weight) + bias + x.matmul(lora_a).matmul(lora_b);
  }

  torch::Tensor weight, bias, lora_a, lora_b;
};

struct Block : nn::Module {
  explicit Block(const Sizes& sizes)
      : heads(sizes.heads),
        ln_1(register_module("ln_1", sizes.layer_norm())),
        ln_2(register_module("ln_2", sizes.layer_norm())) {
    const auto attn = register_module("attn", std::make_shared<nn::Module>());
    const auto mlp = register_module("mlp", std::make_shared<nn::Module>());
    query_key_value = attn->register_module("c_attn", std::make_shared<Dense>(sizes.width, 3 * sizes.width));
    mix = attn->register_module("c_proj", std::make_shared<Dense>(sizes.width, sizes.width));
    up = mlp->register_module("c_fc", std::make_shared<Dense>(sizes.width, 4 * sizes.width));
    down = mlp->register_module("c_proj", std::make_shared<Dense>(4 * sizes.width, sizes.width));
  }

  torch::Tensor forward(torch::Tensor x) {
    const std::int64_t length = x.size(1);
    const auto parts =
        query_key_value->forward(ln_1(x)).view({x.size(0), length, 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const auto scores = parts[0].matmul(parts[1].transpose(-1, -2)) / std::sqrt(parts.size(-1));
    const auto weights = (scores + torch::full({length, length}, -INFINITY).triu(1)).softmax(-1);
    x = x + mix->forward(weights.matmul(parts[2]).transpose(1, 2).flatten(2));
    return x + down->forward(torch::gelu(up->forward(ln_2(x)), "tanh"));
  }

  std::int64_t heads;
  nn::LayerNorm ln_1, ln_2;
  std::shared_ptr<Dense> query_key_value, mix, up, down;
};

struct Gpt2 : nn::Module {
  explicit Gpt2(const Sizes& sizes)
      : wte(register_module("wte", nn::Embedding(sizes.tokens, sizes.width))),
        wpe(register_module("wpe", nn::Embedding(sizes.positions, sizes.width))),
        blocks(register_module("h", nn::ModuleList())),
        ln_f(register_module("ln_f", sizes.layer_norm())),
        new_rows(register_parameter("new_rows", torch::zeros({sizes.new_tokens, sizes.width}))) {
    for (std::int64_t i = 0; i < sizes.layers; ++i) blocks->push_back(std::make_shared<Block>(sizes));
  }

  /// The mean loss of predicting each token of the rows from those before it.
  torch::Tensor loss(const torch::Tensor& rows) {
    const torch::Tensor ids = rows.slice(1, 0, -1);
    const std::int64_t old = wte->weight.size(0);
    torch::Tensor x = torch::where(ids.lt(old).unsqueeze(-1), wte(ids.clamp_max(old - 1)),
                                   torch::embedding(new_rows, (ids - old).clamp_min(0)));
    x = x + wpe->weight.slice(0, 0, ids.size(1));
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x);
    x = ln_f(x).flatten(0, 1);
    const torch::Tensor logits = torch::cat({torch::linear(x, wte->weight), torch::linear(x, new_rows)}, 1);
    return torch::cross_entropy_loss(logits, rows.slice(1, 1).flatten());
  }

  /// Adds the adapters into the weights, and the new rows to the table.
  void merge() {
    const torch::NoGradGuard no_grad;
    for (const auto& module : modules(false)) {
      if (Dense* dense = module->as<Dense>()) {
        dense->weight.addmm_(dense->lora_a, dense->lora_b);
        dense->lora_b.zero_();
      }
    }
    wte->weight.set_data(torch::cat({wte->weight, new_rows}));
  }

  nn::Embedding wte, wpe;
  nn::ModuleList blocks;
  nn::LayerNorm ln_f;
  torch::Tensor new_rows;
};

}  // namespace fine_tune
