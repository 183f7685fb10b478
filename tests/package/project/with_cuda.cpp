// An installed optx::cuda links and runs in a project that has no CUDA compiler.
#include <optx/cuda.hpp>
#include <optx/optx.hpp>

int main() {
  const optx::Device device = optx::cuda::device_count() > 0 ? optx::cuda::device() : optx::Device::cpu();
  return optx::sum(optx::Tensor::full(optx::DType::f32, {3}, 2, device)) == 6 ? 0 : 1;
}
