// Borrowing libtorch's tensors as trees, and any transformation as a torch::optim::Optimizer. optx.hpp does
// not include this header; link libtorch yourself.
#pragma once

#include "optx/torch/optimizer.hpp"
#include "optx/torch/tensors.hpp"
