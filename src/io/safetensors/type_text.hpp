// Reading back a dtype and a shape as optx prints them.
#pragma once

#include <optional>
#include <string_view>

#include "tree/node.hpp"

namespace optx::detail {

/// Parses a dtype such as "bf16".
std::optional<DType> dtype_named(std::string_view name);
/// Parses a type such as "f32[2, 3]". None unless a Tensor of that type takes `bytes`.
std::optional<LeafType> type_with_bytes(std::string_view text, std::size_t bytes);

}  // namespace optx::detail
