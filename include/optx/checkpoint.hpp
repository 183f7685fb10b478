// Saving and resuming a run. See docs/checkpoints.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "optx/state.hpp"
#include "optx/transfer.hpp"
#include "optx/tree_file.hpp"

namespace optx {
namespace detail {
struct CheckpointFolder;
}

struct SaveCheckpointOptions {
  /// Such as the epoch and the config. `load_metadata` reads it alone.
  Metadata metadata{};
  /// Whatever else the run needs, such as a random state or the order of a shuffle.
  TreeView extra{};
};

/// Writes the parameters and the state as one safetensors file with checksums. It replaces `path` atomically
/// and is on the disk when the call returns. Inside a SwapInAverages it still saves the trained values.
void save_checkpoint(const std::filesystem::path& path, const TreeView& params, const StateView& state,
                     const SaveCheckpointOptions& options = {});

struct RestoreCheckpointOptions {
  /// A tensor that the file lacks keeps its value, and its leaf its own count. A copy of a parameter, such as
  /// an average, takes the restored parameter instead.
  bool allow_missing = false;
  /// A tensor that only the file has is passed over.
  bool allow_unexpected = false;
  /// The numbers of inject_hyperparams that are not scheduled keep the values that the state has. Without
  /// this, only those do that the program has changed since the file was saved.
  bool keep_hyperparams = false;
};

/// What a checkpoint held beside the parameters and the state, and what became of the state's arrays.
struct RestoredCheckpoint : TransferReport {
  Metadata metadata{};
  Tree extra{};
  /// Tensors' names, such as "params/dense/bias" and "state/0/mu/dense/bias".
  std::vector<std::string> missing{};
  std::vector<std::string> unexpected{};
};

/// Reads a checkpoint into the memory of `params` and of `state`, which comes from `init`. Tensors are
/// matched by name. Their shapes and dtypes, the names of the state's structs and every checksum are checked
/// before the first write, so a refusal changes nothing. Nor does a lack of memory.
RestoredCheckpoint restore_checkpoint(const std::filesystem::path& path, const TreeRef& params,
                                      const StateRef& state, const RestoreCheckpointOptions& options = {});

/// The shapes of leaves, by their paths.
using Shapes = std::map<std::string, Shape>;

/// The shapes of a checkpoint's parameters, or of all the tensors of any other file that `load_tree` reads.
/// It reads no data, and lets a program size its memory before it restores.
Shapes load_shapes(const std::filesystem::path& path);

struct CheckpointManagerOptions {
  /// How many checkpoints to keep; at least 1.
  std::int64_t max_to_keep = 3;
};

/// The checkpoint that a CheckpointManager resumed from.
struct ResumedCheckpoint : RestoredCheckpoint {
  std::int64_t step = 0;
  /// The error of each newer file that was passed over as damaged or diverged, and of any whose header is
  /// destroyed.
  std::vector<std::string> damaged{};
};

/// The last few checkpoints of one run, as the files "step-N.safetensors" of a folder. It never removes or
/// replaces the last checkpoint with finite parameters, another run's, or a file that is no checkpoint.
class CheckpointManager {
 public:
  explicit CheckpointManager(std::filesystem::path folder, const CheckpointManagerOptions& options = {});
  // Without a move, no manager is ever empty.
  CheckpointManager(const CheckpointManager&) = default;
  CheckpointManager& operator=(const CheckpointManager&) = default;

  /// Saves, making the folder if need be, and then removes the run's oldest checkpoints. Those after `step`
  /// are abandoned: `restore` passes over them, and they stay until the run passes their step. It is an error
  /// if a run that this process has not restored has a checkpoint at or after `step`. Savers take turns.
  void save(std::int64_t step, const TreeView& params, const StateView& state,
            const SaveCheckpointOptions& options = {}) const;

  /// Restores the newest sound checkpoint that is not abandoned; none if the folder holds no checkpoint. It
  /// passes over parameters with NaN or +inf if the run has better ones. It is an error if all are damaged,
  /// or if the chosen one does not fit `params` and `state`.
  std::optional<ResumedCheckpoint> restore(const TreeRef& params, const StateRef& state,
                                           const RestoreCheckpointOptions& options = {}) const;

  /// The shapes of the parameters in the checkpoint that `restore` would take. To know which that is, it
  /// checks the checksums.
  std::optional<Shapes> load_shapes() const;

  /// The step of the checkpoint that `restore` would take.
  std::optional<std::int64_t> latest_step() const;
  /// The steps that have a file, sound, damaged or abandoned, in ascending order.
  std::vector<std::int64_t> steps() const;
  std::filesystem::path path(std::int64_t step) const;

 private:
  std::shared_ptr<const detail::CheckpointFolder> folder_;
};

}  // namespace optx
