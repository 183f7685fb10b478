// An AdamW step through optx/torch.hpp beside torch::optim::AdamW, on the same tensors.

#include <torch/optim/adamw.h>

#include <optx/optimizers/adam.hpp>
#include <optx/torch.hpp>

#include "resnet50.hpp"
#include "standalone.hpp"

namespace {

double frozen_bytes_a_value(const std::vector<torch::Tensor>& params) {
  std::vector<torch::Tensor> frozen;
  double values = 0;
  for (const torch::Tensor& param : params) {
    frozen.push_back(param.is_same(params.back()) ? param : param.detach());
    values += static_cast<double>(param.numel());
  }
  const double before = bench::peak_megabytes();
  optx::libtorch::Optimizer optimizer(frozen, optx::adamw(1e-3));
  optimizer.step();
  return (bench::peak_megabytes() - before) * bench::kMegabyte / values;
}

}  // namespace

int main(int argc, char** argv) {
  const bool quick = bench::is_quick(argc, argv);
  auto shapes = bench::resnet50_shapes();
  if (quick) shapes.resize(30);
  std::vector<torch::Tensor> params;
  for (const auto& shape : shapes) {
    const std::vector<std::int64_t> sizes(shape.begin(), shape.end());
    params.push_back(torch::empty(sizes).uniform_(-1, 1).requires_grad_());
    params.back().mutable_grad() = torch::empty(sizes).uniform_(-0.01, 0.01);
  }

  bench::print_row("libtorch's tensors, all but the last frozen", "adamw's memory, bytes a value",
                   frozen_bytes_a_value(params));
  optx::libtorch::Optimizer ours(params, optx::adamw(1e-3, {.weight_decay = 1e-4}));
  torch::optim::AdamW theirs(params, torch::optim::AdamWOptions(1e-3).weight_decay(1e-4));
  const std::vector<std::function<void()>> calls{[&] { ours.step(); }, [&] { theirs.step(); }};
  bench::median_seconds(2, calls);
  const std::vector<double> seconds = bench::median_seconds(quick ? 3 : 15, calls);

  const std::string task =
      quick ? "libtorch's tensors, ResNet-50's first layers" : "libtorch's tensors, ResNet-50";
  bench::print_row(task, "adamw through the adaptor, ms", 1e3 * seconds[0]);
  bench::print_row(task, "torch::optim::AdamW / that", seconds[1] / seconds[0], quick ? "" : "at least 4");
}
