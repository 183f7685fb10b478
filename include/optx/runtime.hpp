// What the engine uses of the machine. Threads are OpenMP's: set OMP_NUM_THREADS or call omp_set_num_threads.
// Without either, a container's CPU quota limits them.
#pragma once

#include <string_view>

namespace optx {

/// The kernels in use: "avx512", "avx2" or "baseline". They are the widest that the CPU runs, and no wider
/// than the environment variable OPTX_ISA names. Results may differ in the last bits between them.
std::string_view instruction_set();

/// Frees the scratch memory that the calling thread keeps between steps, and the buffers kept for the results
/// of `update`.
void release_scratch();

}  // namespace optx
