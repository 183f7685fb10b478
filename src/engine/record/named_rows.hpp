#pragma once

#include "engine/record/plan.hpp"

namespace optx::detail {

/// Checks the indices of a row-sparse gradient, and sorts them by row. Repeated rows keep their order.
std::span<const NamedRow> read_named_rows(Plan& plan, const Leaf& leaf, const RowSparseView& gradient);

}  // namespace optx::detail
