#include "optx/checkpoint.hpp"

#include "io/flatten.hpp"
#include "io/messages.hpp"
#include "io/restore.hpp"

namespace optx {

void save_checkpoint(const std::filesystem::path& path, const TreeView& params, const StateView& state,
                     const SaveCheckpointOptions& options) {
  const detail::FileContents contents = detail::checkpoint_contents(
      detail::in_file("save_checkpoint", path), params, state, options.extra, options.metadata);
  detail::write_contents("save_checkpoint", path, contents, true);
}

RestoredCheckpoint restore_checkpoint(const std::filesystem::path& path, const TreeRef& params,
                                      const StateRef& state, const RestoreCheckpointOptions& options) {
  return detail::PendingRestore("restore_checkpoint", path, params, state, options).write();
}

Shapes load_shapes(const std::filesystem::path& path) {
  constexpr std::string_view kParams = "params";
  const detail::Archive archive("load_shapes", path);
  Shapes shapes;
  for (const detail::StoredTensor& tensor : archive.tensors) {
    if (!archive.is_checkpoint()) {
      shapes.emplace(tensor.name, tensor.type().shape);
    } else if (detail::is_within(tensor.name, kParams)) {
      shapes.emplace(tensor.name.substr(std::min(kParams.size() + 1, tensor.name.size())),
                     tensor.type().shape);
    }
  }
  return shapes;
}

}  // namespace optx
