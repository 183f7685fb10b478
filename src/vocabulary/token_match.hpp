// Finding each new token among the old ones.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "vocabulary/match.hpp"
#include "vocabulary/token_list.hpp"

namespace optx::detail {

/// Sets `indices[i]` to the old id of the token with the new id `offset + i`, if that is below `old_size`.
/// The arguments are known to be in range.
TokenCounts match_tokens(std::string_view where, const TokenList& old_tokens, std::int64_t old_size,
                         const TokenList& new_tokens, std::int64_t offset, std::span<std::int64_t> indices);

}  // namespace optx::detail
