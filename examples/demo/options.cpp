#include "options.hpp"

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace demo {

Options parse_options(int argc, char** argv) {
  constexpr std::int64_t idx_epochs = 5;
  const CLI::Range count(1, 100'000);

  Options options;
  CLI::App app("Trains a classifier with optx, by default on 1,797 handwritten digits.", "./run demo");
  app.add_option("--data", options.data, "A folder of gzipped IDX files, named as MNIST's are")
      ->check(CLI::ExistingDirectory);
  CLI::Option* config =
      app.add_option("--config", options.config, "The optimizer: a recipe or a Model Garden config");
  app.add_option("--checkpoint", options.checkpoint, "Save each epoch in this folder, and resume from it")
      ->type_name("DIR");
  const CLI::Option* epochs =
      app.add_option("--epochs", options.epochs, "Passes over the data: 40, or 5 with --data")->check(count);
  app.add_flag_callback(
      "--bf16", [&] { options.dtype = optx::DType::bf16; },
      "Keep parameters in bf16; without --config moments too, rounded stochastically");
  app.option_defaults()->always_capture_default();
  app.add_option("--hidden", options.hidden, "Units in the hidden layer")->check(count);
  app.add_option("--batch-size", options.batch_size, "Examples in a step")->check(count);
  app.add_option("--seed", options.seed, "Chooses the first weights");
  app.add_option("--learning-rate", options.learning_rate, "The rate at the end of the warm-up")
      ->check(CLI::Range(0.0, 10.0))
      ->excludes(config);
  app.footer(
      "./run demo also takes --ranks N, to train on N processes through mpirun, or --cuda, to train on a "
      "GPU.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  if (options.data && epochs->count() == 0) options.epochs = idx_epochs;
  return options;
}

}  // namespace demo
