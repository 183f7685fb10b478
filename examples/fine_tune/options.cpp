#include "options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace fine_tune {

Options parse_options(int argc, char** argv) {
  Options options;
  CLI::App app("Fine-tunes a GPT-2. Run it again to resume.", "./run fine-tune");
  app.add_option("--model", options.model,
                 "A folder with config.json, tokenizer.json and model.safetensors; ./run fetches distilgpt2 "
                 "by default")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("--text", options.texts,
                 "Files in UTF-8, whose last tenth is held out; ./run gives optx's manual by default")
      ->required()
      ->check(CLI::ExistingFile);
  app.option_defaults()->always_capture_default();
  app.add_option("--output", options.output, "The folder for checkpoints and the result");
  app.add_option("--new-tokens", options.new_tokens, "Words to add to the vocabulary");
  app.add_option("--updates", options.updates, "The top layers join in halfway")
      ->check(CLI::Range(10, 10'000'000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return options;
}

}  // namespace fine_tune
