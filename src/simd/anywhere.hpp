#pragma once

/// Marks a function that the GPU's kernels call too.
#ifdef __CUDACC__
#define OPTX_ANYWHERE __host__ __device__
#else
#define OPTX_ANYWHERE
#endif
