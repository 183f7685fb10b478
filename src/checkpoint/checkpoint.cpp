#include "optx/checkpoint.hpp"

#include "checkpoint/restore.hpp"
#include "io/safetensors/flatten.hpp"
#include "support/messages.hpp"

namespace optx {

void save_checkpoint(const std::filesystem::path& path, const TreeView& params, const StateView& state,
                     const SaveCheckpointOptions& options) {
  const std::string where = detail::in_file("save_checkpoint", path);
  detail::require_user_metadata(where, options.metadata);
  const detail::FileContents contents =
      detail::checkpoint_contents(where, params, state, options.extra, options.metadata);
  detail::write_contents("save_checkpoint", path, contents, true);
}

RestoredCheckpoint restore_checkpoint(const std::filesystem::path& path, const TreeRef& params,
                                      const StateRef& state, const RestoreCheckpointOptions& options) {
  return detail::PendingRestore("restore_checkpoint", path, params, state, options).write();
}

Shapes load_shapes(const std::filesystem::path& path) {
  return detail::shapes_in(detail::Archive("load_shapes", path));
}

}  // namespace optx
