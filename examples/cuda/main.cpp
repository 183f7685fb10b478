// Trains the demo's classifier on a GPU. It takes the demo's flags, and the two share their checkpoints.

#include <fmt/format.h>

#include <optx/cuda.hpp>

#include "launch.hpp"
#include "training.hpp"

int main(int argc, char** argv) try {
  const demo::Options options = demo::parse_options(argc, argv);
  const optx::Device gpu = optx::cuda::device(0);
  const demo::Dataset data =
      options.data ? demo::load_idx(*options.data) : demo::load_digits(DEMO_DIGITS_FILE);
  const auto launch = [](std::size_t count, auto kernel) { demo::launch_on_gpu(count, kernel); };
  const optx::Tree params = demo::train_on(gpu, launch, data, options);
  fmt::print("test accuracy: {:.1f}%\n", 100 * demo::accuracy(params, data.test));
} catch (const std::exception& error) {
  fmt::print(stderr, "demo: {}\n", error.what());
  return 1;
}
