// Where threads come from: OpenMP, so that they are the program's own, or without it a pool of optx's.
#pragma once

#include <cstddef>

#include "optx/detail/function_ref.hpp"

namespace optx::detail {

inline constexpr std::size_t kMaxThreads = 256;

/// The count that the user has set, or else one for each CPU within a container's quota.
std::size_t team_size();
bool is_in_team();

/// Calls `work(thread)`, which must not throw, on up to team_size() threads. The caller is thread 0, and may
/// be the only one.
void run_team(FunctionRef<void(std::size_t thread)> work);

}  // namespace optx::detail
