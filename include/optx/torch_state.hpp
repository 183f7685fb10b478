// Passing an optimizer's state to and from torch.optim's Adam, AdamW, SGD, RMSprop and Adagrad. It needs no
// libtorch. docs/adaptors.md has the lines of Python for the other side.
//
// The file is safetensors, with the tensor "NAME.KEY" for each key of a parameter's state in PyTorch. NAME is
// the leaf's path, with "." for "/".
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "optx/transfer.hpp"
#include "optx/transformation.hpp"

namespace optx {

/// It is an error if the next steps depend on something that PyTorch has no place for, such as Lion's
/// moments, what mechanize has learnt, or gradients that are still being accumulated. Copies of the
/// parameters, hyperparameters and auxiliary fields are left out, and the report lists them as `dropped`.
TransferReport save_torch_state(const std::filesystem::path& path, const GradientTransformation& tx,
                                const TreeView& params, const StateView& state);

struct LoadTorchStateOptions {
  /// The steps taken so far, where schedules and seeded noise go on from. By default it is the largest in the
  /// file. SGD keeps none, so with a schedule or such noise it needs this.
  std::optional<std::int64_t> steps{};
  /// If given, it is told what came from the file and what is `fresh`.
  TransferReport* report = nullptr;
};

/// `tx.init(params)`, with the file's moments and counts. A parameter without any starts like a new one. A
/// tensor that has no place in the state is an error.
State load_torch_state(const std::filesystem::path& path, const GradientTransformation& tx,
                       const TreeView& params, const LoadTorchStateOptions& options = {});

}  // namespace optx
