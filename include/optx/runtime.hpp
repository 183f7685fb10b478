// What the engine uses of the machine.
#pragma once

#include <string_view>

namespace optx {

/// How many threads a step may use: OMP_NUM_THREADS if that is set, and else one for each CPU within a
/// container's quota. It is at most 256.
int num_threads();
/// Changes that. In a build with OpenMP it is omp_set_num_threads, and so holds for the calling thread only.
void set_num_threads(int threads);

/// The kernels in use: "avx512", "avx2" or "baseline". They are the widest that the CPU runs, and no wider
/// than the environment variable OPTX_ISA names. Results may differ in the last bits between them.
std::string_view instruction_set();

/// Frees the scratch memory that the calling thread keeps between steps, and the buffers kept for the results
/// of `update`. On a GPU it waits, and gives back the memory of dead tensors too.
void release_scratch();

}  // namespace optx
