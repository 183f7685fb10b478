// Row-sparse gradients, and reaching the rows that they name.
#pragma once

#include "engine/plan.hpp"

namespace optx::detail {

/// Checks the indices, sums repeated rows, and makes the result the leaf's source.
void take_rows(Plan& plan, Leaf& leaf, const RowSparseView& gradient);

/// As gather and scatter, counting positions within the named rows of a whole tensor.
void gather_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                 void* buffer);
void scatter_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                  const void* buffer);

/// As gather, from the dense tensor that is `compact` in the named rows and zero elsewhere.
void expand_rows(const TensorView& compact, const Rows& rows, std::size_t first, std::size_t count,
                 void* buffer);

}  // namespace optx::detail
