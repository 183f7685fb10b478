// Lets the libtorch adaptor take CUDA tensors. Include it in one file of the program, and link optx::cuda.
// Steps are queued on libtorch's current stream.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include "optx/cuda.hpp"
#include "optx/torch/tensors.hpp"

namespace optx::detail {

// Every use of a tensor comes through here, so the stream is that of the moment.
inline Device cuda_device_of(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return Device::cpu();
  const c10::DeviceIndex index = tensor.device().index();
  return follow_stream(index, c10::cuda::getCurrentCUDAStream(index).stream());
}

inline const bool kTakesCudaTensors = (torch_device_of = &cuda_device_of) != nullptr;

}  // namespace optx::detail
