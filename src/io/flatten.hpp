// From trees and states to the named tensors of a file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "optx/state.hpp"
#include "optx/tree_file.hpp"
#include "tree/node.hpp"

namespace optx::detail {

/// The name in a file of a tree that is one tensor.
inline constexpr const char* kRootLeafName = "value";

struct FileLeaf {
  std::string name;
  /// None for an absent leaf, which has a name but is not written.
  std::optional<TensorView> memory;
};

/// What a file is to hold. It borrows the tensors.
struct FileContents {
  std::vector<FileLeaf> leaves;
  /// With the reserved keys, but for the checksums.
  Metadata metadata;
};

FileContents tree_contents(std::string_view where, const TreeView& tree, const Metadata& metadata);

/// The leaves are "params/PATH", then "state/FIELDS/PATH", then "extra/PATH".
FileContents checkpoint_contents(std::string_view where, const TreeView& params, const StateView& state,
                                 const TreeView& extra, const Metadata& metadata);

/// The name of each struct in a state, by its place: {"state": "chain", "state/0": "ScaleByAdamState"}.
Metadata struct_names(const StateView& state);

void write_contents(std::string_view function, const std::filesystem::path& path,
                    const FileContents& contents, bool with_checksums);

/// True if `name` is `parent` or lies below it.
inline bool is_within(std::string_view name, std::string_view parent) {
  return name.starts_with(parent) && (name.size() == parent.size() || name[parent.size()] == '/');
}

}  // namespace optx::detail
