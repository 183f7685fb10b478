// Finding values that are not finite, or that a conversion would make so.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "optx/tensor.hpp"

namespace optx::detail {

/// The worst of some values, from good to bad. Masks and pruned logits hold -inf by design.
enum class Finiteness : std::uint8_t { finite, negative_infinity, infinity, nan };

/// Checks contiguous values. Values of a dtype other than the four floats count as finite.
Finiteness finiteness_of(const void* values, DType dtype, std::size_t count);

/// True if `from` has finite values that are infinite in `to`.
bool can_overflow(DType from, DType to);

/// `convert`, but refuses a finite value that becomes infinite. The error starts with `where`.
void convert_in_range(std::string_view where, const void* from, DType from_dtype, void* to, DType to_dtype,
                      std::size_t count);

}  // namespace optx::detail
