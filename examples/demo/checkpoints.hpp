#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <optx/checkpoint.hpp>
#include <stdexcept>
#include <string>

#include "options.hpp"

namespace demo {

/// The folder that --checkpoint names. Without that flag it does nothing.
class Checkpoints {
 public:
  Checkpoints(const Options& options, std::int64_t steps_per_epoch)
      : steps_per_epoch_(steps_per_epoch), metadata_{{"batch_size", std::to_string(options.batch_size)}} {
    if (options.checkpoint) manager_.emplace(*options.checkpoint);
  }

  /// Restores the newest sound checkpoint, and returns the number of steps made so far.
  std::int64_t resume(optx::Tree& params, const optx::StateRef& state) const {
    const auto resumed = manager_ ? manager_->restore(params, state) : std::nullopt;
    if (!resumed) return 0;
    // A step's batch depends on nothing else, so there is no random state to keep.
    if (resumed->metadata != metadata_) throw std::runtime_error("the checkpoint has another --batch-size");
    for (const std::string& error : resumed->damaged) fmt::print(stderr, "skipped: {}\n", error);
    fmt::print("resumed after step {}\n", resumed->step);
    return resumed->step;
  }

  void save_if_epoch_ends(std::int64_t steps_made, const optx::Tree& params,
                          const optx::StateView& state) const {
    if (manager_ && steps_made % steps_per_epoch_ == 0)
      manager_->save(steps_made, params, state, {.metadata = metadata_});
  }

 private:
  std::int64_t steps_per_epoch_;
  optx::Metadata metadata_;
  std::optional<optx::CheckpointManager> manager_;
};

}  // namespace demo
