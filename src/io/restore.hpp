// Restoring a checkpoint in two steps, so that several processes can agree before any of them writes.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/archive.hpp"
#include "optx/checkpoint.hpp"

namespace optx::detail {

/// What to do with the file's state tensors at or below a leaf that is absent in this process's state.
enum class AbsentState : std::uint8_t { unexpected, pass_over };

class PendingRestore {
 public:
  /// Checks everything and changes nothing. The memory of `params` and `state` must outlive it.
  PendingRestore(std::string_view function, const std::filesystem::path& path, const TreeRef& params,
                 const StateRef& state, const RestoreCheckpointOptions& options,
                 AbsentState absent_state = AbsentState::unexpected);
  PendingRestore(const PendingRestore&) = delete;
  PendingRestore& operator=(const PendingRestore&) = delete;

  const Archive& archive() const { return archive_; }
  /// The sorted names of the tensors that AbsentState::pass_over left unread and unverified.
  const std::vector<std::string>& passed_over() const { return passed_over_; }

  /// Writes the parameters and the state, once. It fails only if the file can no longer be read.
  RestoredCheckpoint write();

 private:
  Archive archive_;
  std::vector<TensorTransfer> transfers_;
  std::vector<std::string> passed_over_;
  RestoredCheckpoint result_;
};

void require_checkpoint(const Archive& archive);

/// Refuses a checkpoint in which some place of `state` holds a struct of another name.
void require_same_structs(const Archive& archive, const StateView& state);

}  // namespace optx::detail
