// Where each parameter of a warm start comes from.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors/flatten.hpp"
#include "optx/warm_start.hpp"
#include "remap/remapping.hpp"

namespace optx::detail {

struct WarmLeaf {
  std::string path;
  TensorView memory;
  std::string old_path{};
  /// Null if the leaf stays fresh.
  const StoredTensor* stored = nullptr;
  /// None if it is loaded as it is.
  std::optional<Remapping> remapping{};
  /// Further paths of a tied weight.
  std::vector<std::string> other_paths{};
  /// What its cells without an old value are to hold, if not what they have.
  std::optional<TensorView> start{};
  bool is_buffer = false;
};

/// The tensors of `tree`, named as a file names them, but "" if the tree is one leaf.
std::vector<WarmLeaf> warm_leaves(std::string_view where, const TreeView& tree);

/// "parent/path", or whichever of the two is not empty.
std::string joined_path(std::string_view parent, std::string_view path);

/// Refuses dtypes that differ, unless both are floats.
void require_convertible(std::string_view where, const WarmLeaf& leaf);

/// Applies the options to the leaves of `params`, and checks them against the file's.
std::vector<WarmLeaf> plan_parameters(std::string_view function, const Archive& archive,
                                      const TreeView& params, const WarmStartOptions& options);

}  // namespace optx::detail
