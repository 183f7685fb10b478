#include <stdexcept>

#include "launch.hpp"

namespace demo {

constexpr unsigned kThreads = 256;

template <class Kernel>
__global__ void for_each_index(std::size_t count, Kernel kernel) {
  const std::size_t i = std::size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) kernel(i);
}

template <class Kernel>
void launch_on_gpu(std::size_t count, Kernel kernel) {
  for_each_index<<<static_cast<unsigned>((count + kThreads - 1) / kThreads), kThreads>>>(count, kernel);
  if (const cudaError_t status = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(status));
}

template void launch_on_gpu(std::size_t, Product);
template void launch_on_gpu(std::size_t, CrossEntropy);

}  // namespace demo
