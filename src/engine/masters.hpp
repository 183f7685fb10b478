// Master weights must follow a parameter that was changed from outside before any stage reads them.
#pragma once

#include "engine/plan.hpp"
#include "engine/rules.hpp"

namespace optx::detail {

RefreshRule refresh_rule(DType parameter);

/// Appends the operation that does so, unless the leaf has no master weight or has that operation already.
void refresh_master(const Scope& scope, Leaf& leaf);

/// Does so at once, for a stage that reads the parameters' memory itself.
void refresh_masters_now(const Scope& scope);

}  // namespace optx::detail
