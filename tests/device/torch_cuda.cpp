// Only compiled, since the tests' libtorch has no CUDA.
#include <optx/torch.hpp>
#include <optx/torch/cuda.hpp>
