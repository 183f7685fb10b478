#pragma once

#include "compose/definition.hpp"

namespace optx::detail {

/// Replaces an inner transformation's state with a fresh one, in the middle of an update.
void restart_inner(const Definition& inner, Updates& updates, State& state);

}  // namespace optx::detail
