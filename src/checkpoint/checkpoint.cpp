#include "optx/checkpoint.hpp"

#include "checkpoint/contents.hpp"
#include "checkpoint/marks.hpp"
#include "checkpoint/restore.hpp"
#include "state/swapped.hpp"
#include "support/messages.hpp"
#include "transfer/set_rates.hpp"
#include "tree/stored.hpp"

namespace optx {
namespace detail {

FileContents checkpoint_contents(std::string_view where, const TreeView& params, const StateView& state,
                                 const TreeView& extra, const Metadata& metadata, Savers savers) {
  Metadata unmarked = metadata;
  for (const char* mark : {kRunKey, kAbandonedKey}) unmarked.erase(mark);
  require_user_metadata(where, unmarked);
  NamedLeaves own = named_leaves(where, WithBuffers(params).tree, "params");
  const NamedLeaves more = named_leaves(where, WithBuffers(extra).tree, "extra");
  const FlatState flat(state);
  FlatState::Stored stored = flat.stored(where, savers);
  FileContents contents{std::move(own.leaves), metadata};
  const Swaps swaps = swaps_of(state);
  for (FileLeaf& leaf : contents.leaves) {
    if (leaf.memory) leaf.memory = trained_values(swaps, *leaf.memory);
  }
  for (const StateTensor& each : stored.tensors) contents.leaves.push_back({each.name, each.memory});
  contents.leaves.insert(contents.leaves.end(), more.leaves.begin(), more.leaves.end());
  contents.metadata.merge(stored.metadata);
  contents.metadata.merge(saved_rates(where, state));
  contents.metadata[kTreeKey] = fmt::format(R"({{"extra":{},"params":{}}})", more.layout, own.layout);
  return contents;
}

}  // namespace detail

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
