// A state as labelled bytes, which is how libtorch's archives hold it.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "optx/checkpoint.hpp"

namespace optx::detail {

/// Calls `store(label, bytes)` for each array of a state, and returns the metadata that belongs with them. A
/// label tells the array's path, struct, dtype and shape.
Metadata save_labelled(const StateView& state,
                       FunctionRef<void(const std::string&, std::span<const char>)> store);

/// Restores what save_labelled stored. Archives of format 1 have no metadata. A refusal changes nothing.
std::vector<ChangedHyperparam> load_labelled(const StateRef& state, const Metadata& metadata,
                                             const std::map<std::string, std::span<const char>>& arrays);

}  // namespace optx::detail
