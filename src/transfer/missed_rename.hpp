// Telling a new part of a model from one that the file holds under another name.
#pragma once

#include "transfer/warm_plan.hpp"

namespace optx::detail {

/// `unfound` are the chosen leaves of `plan` that the file lacks. They form parts: the largest subtrees from
/// which nothing is loaded. It refuses a part if the file's unused tensors have the shapes of most of its
/// leaves, or of as many of its values as are loaded in all.
void require_no_missed_rename(const Archive& archive, const std::vector<WarmLeaf>& plan,
                              const std::vector<const WarmLeaf*>& unfound,
                              FunctionRef<bool(const std::string& old_path)> is_excluded);

}  // namespace optx::detail
