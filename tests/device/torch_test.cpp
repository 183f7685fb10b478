// The libtorch adaptor, with tensors of the CPU's type that lie in the guarded device's memory.
#include <torch/serialize.h>

#include <optx/optx.hpp>
#include <optx/torch.hpp>
#include <sstream>

#include "guarded.hpp"
#include "runs.hpp"

namespace optx::test {
namespace {

at::Tensor lent(Tree& leaf) {
  const Shape& shape = leaf.tensor().shape();
  return at::from_blob(leaf.tensor().address(), std::vector<std::int64_t>(shape.begin(), shape.end()),
                       at::kFloat);
}

}  // namespace

TEST_CASE("libtorch's optimizer steps tensors on a device, and its archive passes to the CPU") {
  detail::torch_device_of = [](const at::Tensor& tensor) {
    return is_guarded(tensor.data_ptr()) ? gpu() : Device::cpu();
  };
  const GradientTransformation tx = chain(clip_by_global_norm(1), adamw(0.1));
  const auto pair = [](unsigned seed) {
    return Tree{{"0", uniform({30, 9}, seed)}, {"1", uniform({9}, seed)}};
  };
  Tree params = to(pair(1), gpu());
  Tree grads = to(pair(2), gpu());
  std::vector<at::Tensor> tensors{lent(params["0"]), lent(params["1"])};
  tensors[0].mutable_grad() = lent(grads["0"]);
  libtorch::Optimizer optimizer(tensors, tx);
  optimizer.step();
  tensors[1].mutable_grad() = lent(grads["1"]);  // It was frozen.
  optimizer.step();

  DeviceRun reference(tx, pair(1), Device::cpu());
  reference.step(Tree{{"0", pair(2)["0"]}, {"1", absent}});
  reference.step(pair(2));
  CHECK(allclose(on_cpu(params), reference.params));

  std::stringstream archive;
  torch::save(optimizer, archive);
  Tree fetched = on_cpu(params);
  libtorch::Optimizer on_the_cpu(std::vector{lent(fetched["0"]), lent(fetched["1"])}, tx);
  torch::load(on_the_cpu, archive);
  CHECK(identical_bits(on_the_cpu.optx_state(), on_cpu(optimizer.optx_state())));
  libtorch::Optimizer again(tensors, tx);
  torch::load(again, archive.seekg(0));
  CHECK(identical_bits(on_cpu(again.optx_state()), on_the_cpu.optx_state()));
}

}  // namespace optx::test
