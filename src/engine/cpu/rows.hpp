// Reaching the rows that a row-sparse gradient names.
#pragma once

#include "engine/backend.hpp"

namespace optx::detail {

/// As Backend::sum_rows.
void* sum_named_rows(std::span<const NamedRow> named, const TensorView& values, const Rows& rows,
                     DType arithmetic, Arena& scratch);

/// gather_rows and scatter_rows, by the fastest means. `buffer` has room for kPackedAtOnce further values.
void gather_named(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                  void* buffer);
void scatter_named(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                   const void* buffer, std::uint64_t seed);

/// As gather, from the dense tensor that is `compact` in the named rows and zero elsewhere. A value has
/// `bytes`.
void expand_rows(const void* compact, std::size_t bytes, const Rows& rows, std::size_t first,
                 std::size_t count, void* buffer);

}  // namespace optx::detail
