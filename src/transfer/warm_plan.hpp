// Where each parameter of a warm start comes from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors/archive.hpp"
#include "io/safetensors/flatten.hpp"
#include "optx/warm_start.hpp"
#include "transfer/leaf_change.hpp"

namespace optx::detail {

struct WarmLeaf {
  std::string path;
  TensorView memory;
  std::string old_path{};
  /// Null if the leaf stays fresh.
  const StoredTensor* stored = nullptr;
  LeafChange change{.starts_fresh = true};
  /// Further paths of a tied weight.
  std::vector<std::string> other_paths{};
  bool is_buffer = false;
};

/// Applies the options to the leaves of `params`, and checks them against the file's.
std::vector<WarmLeaf> plan_parameters(std::string_view function, const Archive& archive,
                                      const TreeView& params, const WarmStartOptions& options);

}  // namespace optx::detail
