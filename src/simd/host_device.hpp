#pragma once

/// Marks a function that the GPU's kernels call too.
#ifdef __CUDACC__
#define OPTX_HOST_DEVICE __host__ __device__
#else
#define OPTX_HOST_DEVICE
#endif
