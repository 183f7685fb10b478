// The only code that needs nvcc. The bodies of the kernels also compile for the CPU, where the tests run
// them.
#include "cuda/kernels.hpp"

#define OPTX_ONE_LANE
#define OPTX_KERNEL_ISA gpu
#include "device/kernels/move.hpp"
#include "device/kernels/pass.hpp"

namespace optx::detail::device {
namespace {

constexpr unsigned kThreads = 128;

__device__ std::uint64_t own_thread() { return std::uint64_t{blockIdx.x} * kThreads + threadIdx.x; }

// The second bound is how many blocks share a multiprocessor's registers: the most with which none is
// spilled.
template <class T, bool kPlain>
__global__ void __launch_bounds__(kThreads, kPlain                       ? 5
                                            : sizeof(T) == sizeof(float) ? 3
                                                                         : 2)
    pass_kernel(const __grid_constant__ PassLaunch launch) {
  if (own_thread() / kWarp < launch.chunks) gpu::run_chunk<T, kPlain>(launch, own_thread() / kWarp);
}

__global__ void __launch_bounds__(kThreads) total_kernel(const __grid_constant__ TotalLaunch launch) {
  if (own_thread() / kWarp < launch.count) gpu::add_up(launch, own_thread() / kWarp);
}

__global__ void __launch_bounds__(kThreads) move_kernel(const __grid_constant__ MoveLaunch launch) {
  if (own_thread() < launch.count) gpu::move_value(launch, own_thread());
}

// Unlike <<<>>>, this reports its own error and not one that the user's code left behind.
template <class Launch>
cudaError_t start(void (*kernel)(Launch), std::uint64_t threads, Launch launch, cudaStream_t stream) {
  void* arguments[] = {&launch};
  const auto blocks = static_cast<unsigned>((threads + kThreads - 1) / kThreads);
  return cudaLaunchKernel(kernel, blocks, kThreads, arguments, 0, stream);
}

}  // namespace

cudaError_t launch_kernel(const PassLaunch& launch, cudaStream_t stream) {
  const auto kernel = launch.is_plain                   ? &pass_kernel<float, true>
                      : launch.arithmetic == DType::f32 ? &pass_kernel<float, false>
                                                        : &pass_kernel<double, false>;
  return start(kernel, launch.chunks * kWarp, launch, stream);
}

cudaError_t launch_kernel(const TotalLaunch& launch, cudaStream_t stream) {
  return start(&total_kernel, launch.count * kWarp, launch, stream);
}

cudaError_t launch_kernel(const MoveLaunch& launch, cudaStream_t stream) {
  return start(&move_kernel, launch.count, launch, stream);
}

}  // namespace optx::detail::device
