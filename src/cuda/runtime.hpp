// CUDA's runtime as the Hardware of a device.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "device/hardware.hpp"

namespace optx::detail::device {

/// Throws CUDA's own text for a failure. `call` is the function that gave the status.
void require_cuda(cudaError_t status, std::string_view call);

/// Work goes on `stream_of(index)`, which is asked each time and on the calling thread.
std::unique_ptr<Hardware> make_cuda_hardware(int index, cudaStream_t (*stream_of)(int));

}  // namespace optx::detail::device
