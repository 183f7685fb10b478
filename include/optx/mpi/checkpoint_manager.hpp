// The last few checkpoints of a run on several processes. Link optx::mpi. See docs/mpi.md.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "optx/checkpoint.hpp"

namespace optx::mpi {

/// An optx::CheckpointManager that saves with mpi::save_checkpoint and restores with mpi::restore_checkpoint.
/// Every call but `path` is collective, and gives all ranks the same result or the same Error. Rank 0 writes
/// and removes the files, and all ranks must see the folder.
class CheckpointManager {
 public:
  /// `comm` must outlive the manager's use.
  CheckpointManager(std::filesystem::path folder, MPI_Comm comm,
                    const CheckpointManagerOptions& options = {});
  // Without a move, no manager is ever empty.
  CheckpointManager(const CheckpointManager&) = default;
  CheckpointManager& operator=(const CheckpointManager&) = default;

  /// `options` are rank 0's.
  void save(std::int64_t step, const TreeView& params, const StateView& state,
            const SaveCheckpointOptions& options = {}) const;
  std::optional<ResumedCheckpoint> restore(const TreeRef& params, const StateRef& state,
                                           const RestoreCheckpointOptions& options = {}) const;

  std::optional<Shapes> load_shapes() const;
  std::optional<std::int64_t> latest_step() const;
  std::vector<std::int64_t> steps() const;
  std::filesystem::path path(std::int64_t step) const;

 private:
  std::shared_ptr<const detail::CheckpointFolder> folder_;
  MPI_Comm comm_;
};

}  // namespace optx::mpi
