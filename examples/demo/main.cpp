// Trains a classifier with one hidden layer: clipping, AdamW and a warm-up.

#include <fmt/format.h>

#include <optx/optx.hpp>

#include "checkpoints.hpp"
#include "dataset.hpp"
#include "network.hpp"
#include "optimizer.hpp"
#include "options.hpp"
#include "progress.hpp"

namespace demo {

optx::Tree train(const Dataset& data, const Options& options) {
  optx::Tree params =
      init_network(data.train.features, options.hidden, data.classes(), options.dtype, options.seed);
  Batches batches(data.train, options.batch_size);
  const std::int64_t steps = options.epochs * batches.per_epoch();

  const optx::GradientTransformation tx = make_optimizer(options, steps);
  auto state = tx.init(params);
  fmt::print("optimizer state: {} bytes\n", optx::state_bytes(state));

  const Checkpoints checkpoints(options, batches.per_epoch());
  Progress progress(options.epochs, batches.per_epoch());
  for (std::int64_t step = checkpoints.resume(params, state); step < steps; ++step) {
    auto [loss, grads] = loss_and_gradients(params, batches.at(step));
    tx.step(params, grads, state, {{"value", loss}});
    checkpoints.save_if_epoch_ends(step + 1, params, state);
    progress.report(step, loss);
  }
  return params;
}

}  // namespace demo

int main(int argc, char** argv) try {
  const demo::Options options = demo::parse_options(argc, argv);
  const demo::Dataset data =
      options.data ? demo::load_idx(*options.data) : demo::load_digits(DEMO_DIGITS_FILE);
  const optx::Tree params = demo::train(data, options);
  fmt::print("test accuracy: {:.1f}%\n", 100 * demo::accuracy(params, data.test));
} catch (const std::exception& error) {
  fmt::print(stderr, "demo: {}\n", error.what());
  return 1;
}
