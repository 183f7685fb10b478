// Compositions that cannot give the right result, and are refused.
#pragma once

#include "compose/definition.hpp"

namespace optx::detail {

/// Refuses a stage that follows one whose work it would spoil.
void require_order(const Definition& definition, Updates& updates, ErasedState state);

/// Refuses a step that would add a leaf's gradient to it while other leaves descend.
void require_descent(const Definition& definition, Updates& updates, ErasedState state);

}  // namespace optx::detail
