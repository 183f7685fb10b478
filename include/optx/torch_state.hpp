// Passing an optimizer's state to and from torch.optim's Adam, AdamW, SGD, RMSprop and Adagrad. It needs no
// libtorch. docs/adaptors.md has the lines of Python for the other side.
//
// The file is safetensors, with the tensor "NAME.KEY" for each key of a parameter's state in PyTorch. NAME is
// the leaf's path, with "." for "/".
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "optx/transformation.hpp"

namespace optx {

/// Moments that PyTorch has no place for, such as Lion's, are an error, and so are gradients that are still
/// being accumulated. Copies of the parameters are left out.
void save_torch_state(const std::filesystem::path& path, const GradientTransformation& tx,
                      const TreeView& params, const StateView& state);

struct LoadTorchStateOptions {
  /// The steps taken so far, where schedules go on from. By default it is the largest in the file. SGD keeps
  /// none, so with a scheduled rate it needs this.
  std::optional<std::int64_t> steps{};
};

/// `tx.init(params)`, with the file's moments and counts. A parameter without any starts like a new one. A
/// tensor that has no place in the state is an error.
State load_torch_state(const std::filesystem::path& path, const GradientTransformation& tx,
                       const TreeView& params, const LoadTorchStateOptions& options = {});

}  // namespace optx
