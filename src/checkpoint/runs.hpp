// Which runs this process has restored or saved. A manager may remove only the checkpoints of those.
//
// The process remembers this and not the manager, since a program may restore with restore_checkpoint, make a
// manager anew for each save, or keep its best checkpoints in a second folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace optx::detail {

struct RunUse {
  /// The mark of its checkpoints.
  std::string run;
  bool was_restored = false;
  /// The manager that saved last, at this step and with this digest of the parameters. A restore clears them.
  std::weak_ptr<const void> saver{};
  std::int64_t step = -1;
  std::uint64_t digest = 0;
};

void note_restore(const std::filesystem::path& folder, const std::string& run);
void note_save(const std::filesystem::path& folder, const RunUse& use);

/// The run's last use in `folder`, or else its restore from another. An unmarked run has only one folder.
std::optional<RunUse> use_of_run(const std::filesystem::path& folder, const std::string& run);
/// The process's last save, in any folder.
std::optional<RunUse> last_save();

}  // namespace optx::detail
