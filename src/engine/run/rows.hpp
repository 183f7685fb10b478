// Reaching the rows that a row-sparse gradient names.
#pragma once

#include "engine/backend.hpp"

namespace optx::detail {

/// As Backend::sum_rows.
void* sum_named_rows(std::span<const NamedRow> named, const TensorView& values, const Rows& rows,
                     DType arithmetic, Arena& scratch);

/// As gather and scatter, counting positions within the named rows of a whole tensor.
void gather_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                 void* buffer);
void scatter_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                  const void* buffer, std::uint64_t seed);

/// As gather, from the dense tensor that is `compact` in the named rows and zero elsewhere. A value has
/// `bytes`.
void expand_rows(const void* compact, std::size_t bytes, const Rows& rows, std::size_t first,
                 std::size_t count, void* buffer);

}  // namespace optx::detail
