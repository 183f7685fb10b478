#pragma once

#include "kernels.hpp"

namespace demo {

/// Queues `kernel(i)` for each i below `count` on CUDA's default stream, which optx uses too unless it is
/// told another.
template <class Kernel>
void launch_on_gpu(std::size_t count, Kernel kernel);

}  // namespace demo
