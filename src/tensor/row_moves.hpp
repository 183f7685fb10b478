// Moving rows between a tensor and a plain buffer. A row may be as narrow as one value.
#pragma once

#include <cstring>
#include <span>
#include <type_traits>

#include "optx/tensor.hpp"

namespace optx::detail {

template <bool kToBuffer>
void copy_bytes(char* memory, char* buffer, std::size_t bytes) {
  std::memcpy(kToBuffer ? buffer : memory, kToBuffer ? memory : buffer, bytes);
}

/// As gather and scatter, counting positions within the rows that `index` names.
void gather_rows(const TensorView& tensor, std::span<const std::size_t> index, std::size_t first,
                 std::size_t count, void* buffer);
void scatter_rows(const TensorView& tensor, std::span<const std::size_t> index, std::size_t first,
                  std::size_t count, const void* buffer, std::uint64_t seed);

/// gather or scatter, if each row lies in one piece of memory. Otherwise it returns false.
template <bool kToBuffer>
bool transfer_by_rows(const TensorView& tensor, std::size_t first, std::size_t count, char* buffer);

/// Calls `use(bytes)`, with a constant for the sizes of narrow rows, whose memcpy then costs no call.
template <class Use>
void with_row_bytes(std::size_t bytes, Use use) {
  const auto try_each = [&]<std::size_t... kBytes>(std::index_sequence<kBytes...>) {
    return ((bytes == kBytes && (use(std::integral_constant<std::size_t, kBytes>()), true)) || ...);
  };
  if (!try_each(std::index_sequence<4, 8, 12, 16, 2, 6, 24, 32>())) use(bytes);
}

/// Calls `visit(row, column, count, done)` for each part of a row within a range of positions.
template <class Visit>
void for_each_row_part(std::size_t width, std::size_t first, std::size_t count, Visit visit) {
  if (count == 0) return;
  for (std::size_t row = first / width, column = first % width, done = 0; done < count; ++row, column = 0) {
    const std::size_t part = std::min(width - column, count - done);
    visit(row, column, part, done);
    done += part;
  }
}

}  // namespace optx::detail
