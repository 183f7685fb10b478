// Teaches a pretrained GPT-2 new tokens and a new kind of text, and writes a folder that transformers loads.

#include <iostream>
#include <optx/optx.hpp>
#include <optx/torch.hpp>
#include <random>
#include <regex>

#include "gpt2.hpp"
#include "options.hpp"
#include "tokenizer.hpp"

namespace fine_tune {
namespace {

namespace fs = std::filesystem;
using NamedTensors = torch::OrderedDict<std::string, torch::Tensor>;

constexpr std::int64_t kContext = 64;
constexpr std::int64_t kRowsInBatch = 2;
constexpr std::int64_t kBatchesInUpdate = 2;
constexpr std::int64_t kHeldOutRows = 8;
constexpr std::int64_t kUpdatesInCheckpoint = 5;
constexpr const char* kAdded = "lora_|new_rows";

NamedTensors matching(const Gpt2& model, const std::string& pattern) {
  NamedTensors found;
  const std::regex regex(pattern);
  for (const auto& each : model.named_parameters()) {
    if (std::regex_search(each.key(), regex)) found.insert(each.key(), each.value());
  }
  return found;
}

void set_trainable(const Gpt2& model, const std::string& pattern, bool trainable) {
  for (const torch::Tensor& tensor : matching(model, pattern).values()) tensor.requires_grad_(trainable);
}

std::string pretrained_pattern() { return std::string("^(?!.*(") + kAdded + "))"; }

struct Text {
  Text(const std::vector<fs::path>& files, const Tokenizer& tokenizer) {
    std::string all;
    for (const fs::path& file : files) all += read_text(file);
    const torch::Tensor ids = torch::tensor(tokenizer.encode(all), torch::kLong);
    if (ids.numel() < 10 * (kContext + 1))
      throw std::runtime_error("expected at least 650 tokens of text, got " + std::to_string(ids.numel()));
    const std::int64_t cut = ids.numel() - ids.numel() / 10;
    train = ids.slice(0, 0, cut).unfold(0, kContext + 1, 1);
    held_out = ids.slice(0, cut).unfold(0, kContext + 1, kContext + 1).slice(0, 0, kHeldOutRows);
  }

  /// It depends on its number alone, so a resumed run sees the same ones.
  torch::Tensor batch(std::int64_t number) const {
    std::mt19937_64 random(number);
    std::vector<std::int64_t> rows(kRowsInBatch);
    for (std::int64_t& row : rows) row = static_cast<std::int64_t>(random() % train.size(0));
    return train.index_select(0, torch::tensor(rows));
  }

  torch::Tensor train, held_out;
};

void report_loss(const char* when, Gpt2& model, const Text& text) {
  const torch::NoGradGuard no_grad;
  std::cout << "held-out loss " << when << ": " << model.loss(text.held_out).item<double>() << std::endl;
}

void load_pretrained(const fs::path& file, Gpt2& model) {
  // The files of distilgpt2 and of gpt2 differ in this prefix.
  const bool has_prefix = optx::load_shapes(file).contains("transformer.wte.weight");
  const optx::WarmStartReport report =
      optx::warm_start(file, optx::libtorch::parameters(matching(model, pretrained_pattern())),
                       {.renames = {{.from = has_prefix ? "transformer" : "", .to = ""}}});
  if (!report.fresh.empty())
    throw std::runtime_error(file.string() + ": expected the tensor " + report.fresh[0]);
  const torch::NoGradGuard no_grad;
  model.new_rows.copy_(model.wte->weight.mean(0));
}

optx::GradientTransformation optimizer_for(std::int64_t updates, std::int64_t unfreeze_at) {
  const auto warmed_up = [](double peak, std::int64_t steps) {
    return optx::warmup_cosine_decay_schedule(peak / 10, peak, steps / 5, steps);
  };
  const auto late = optx::join_schedules({optx::constant_schedule(0), warmed_up(1e-4, updates - unfreeze_at)},
                                         {unfreeze_at});
  const auto groups = optx::multi_transform(
      {{"added", optx::adamw(warmed_up(2e-3, updates))}, {"pretrained", optx::adamw(late)}},
      optx::PerLeaf<optx::Label>::patterns({{kAdded, "added"}, {"", "pretrained"}}));
  return optx::multi_steps(
      optx::chain(optx::clip_by_global_norm(1.0), optx::quantized_state(groups), optx::track_norms()),
      kBatchesInUpdate);
}

void train(Gpt2& model, const Text& text, const Options& options) {
  const std::size_t layers = model.blocks->size();
  const std::string top =
      "^(h\\.(" + std::to_string(layers - 2) + "|" + std::to_string(layers - 1) + ")|ln_f)\\.";
  const std::int64_t unfreeze_at = options.updates / 2;
  set_trainable(model, pretrained_pattern(), false);
  optx::libtorch::Optimizer optimizer(model, optimizer_for(options.updates, unfreeze_at));

  // A checkpoint needs only the weights that can change.
  const optx::libtorch::Tensors changing = matching(model, top + "|" + kAdded);
  const optx::CheckpointManager manager(options.output / "checkpoints", {.max_to_keep = 2});
  const auto resumed = manager.restore(optx::libtorch::parameters(changing), optimizer.optx_state());
  if (resumed) std::cout << "resumed after update " << resumed->step << std::endl;

  for (std::int64_t done = resumed ? resumed->step : 0; done < options.updates;) {
    if (done >= unfreeze_at) set_trainable(model, top, true);
    double loss = 0;
    for (std::int64_t batch = 0; batch < kBatchesInUpdate; ++batch) {
      optimizer.zero_grad();
      const torch::Tensor own = model.loss(text.batch(done * kBatchesInUpdate + batch));
      own.backward();
      optimizer.step();
      loss += own.item<double>() / kBatchesInUpdate;
    }
    if (++done % kUpdatesInCheckpoint != 0) continue;
    manager.save(done, optx::libtorch::read_parameters(changing), optimizer.optx_state());
    std::cout << "update " << done << ": loss " << loss << ", state "
              << optx::state_bytes(optimizer.optx_state()) / 1'000'000 << " MB, moves";
    const optx::Tree& moves = optimizer.optx_state().find<optx::TrackNormsState>().norms;
    for (const auto& [layer, norm] : optx::norms_by_layer(moves, {.depth = 2})) {
      if (norm > 0) std::cout << ' ' << layer << '=' << static_cast<float>(norm);
    }
    std::cout << std::endl;
  }
}

void run(const Options& options) {
  nlohmann::json config = read_json(options.model / "config.json");
  if (config["model_type"] != "gpt2" || config["activation_function"] != "gelu_new")
    throw std::runtime_error(options.model.string() + ": expected a GPT-2, got " +
                             config["model_type"].dump());
  Tokenizer tokenizer(options.model / "tokenizer.json");
  if (config["vocab_size"] != tokenizer.size())
    throw std::runtime_error(options.model.string() + ": expected the model to have a row for each token");
  for (const std::string& token : options.new_tokens) tokenizer.add(token);
  const Text text(options.texts, tokenizer);

  torch::manual_seed(0);
  Gpt2 model({config.at("vocab_size"), std::ssize(options.new_tokens), config.at("n_positions"),
              config.at("n_embd"), config.at("n_head"), config.at("n_layer"),
              config.at("layer_norm_epsilon")});
  load_pretrained(options.model / "model.safetensors", model);
  report_loss("before", model, text);
  train(model, text, options);
  report_loss("after", model, text);

  model.merge();
  optx::save_tree(options.output / "model.safetensors",
                  optx::libtorch::read_parameters(matching(model, pretrained_pattern())));
  config["vocab_size"] = tokenizer.size();
  write_json(options.output / "config.json", config);
  tokenizer.save(options.output / "tokenizer.json");
  std::cout << "wrote " << options.output.string() << std::endl;
}

}  // namespace
}  // namespace fine_tune

int main(int argc, char** argv) {
  const fine_tune::Options options = fine_tune::parse_options(argc, argv);
  try {
    fine_tune::run(options);
  } catch (const std::exception& error) {
    std::cerr << "fine-tune: " << error.what() << '\n';
    return 1;
  }
}
