#include "engine/record/named_rows.hpp"

#include <numeric>

#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

std::span<NamedRow> read_indices(Plan& plan, const Leaf& leaf, const RowSparseView& gradient) {
  const TensorView& indices = gradient.indices;
  const DType dtype = indices.dtype();
  const bool is_signed = dtype == DType::i32 || dtype == DType::i64;
  if (indices.shape().rank() != 1 ||
      !(is_signed || dtype == DType::u32 || dtype == DType::u64 || indices.size() == 0)) {
    fail(plan.function, "expected the row indices at {} to be a vector of 32- or 64-bit integers, got {}{}",
         plan.path_of(leaf), to_string(dtype), to_string(indices.shape()));
  }
  if (gradient.values.shape().rank() == 0 || gradient.values.shape()[0] != indices.size()) {
    fail(plan.function, "expected a row of values for each of the {} indices at {}, got shape {}",
         indices.size(), plan.path_of(leaf), to_string(gradient.values.shape()));
  }
  void* const raw = plan.arena.allocate(indices.bytes());
  gather(indices, 0, indices.size(), raw);
  const std::span<NamedRow> named = plan.arena.array<NamedRow>(indices.size());
  for (std::size_t i = 0; i < named.size(); ++i) {
    const std::int64_t row = dtype == DType::i32   ? static_cast<const std::int32_t*>(raw)[i]
                             : dtype == DType::u32 ? static_cast<const std::uint32_t*>(raw)[i]
                                                   : static_cast<const std::int64_t*>(raw)[i];
    named[i] = {static_cast<std::uint64_t>(row), i};
    if (named[i].row >= gradient.num_rows) {
      fail(plan.function, "expected row indices at {} in [0, {}), got {} in position {}", plan.path_of(leaf),
           gradient.num_rows, is_signed ? std::to_string(row) : std::to_string(named[i].row), i);
    }
  }
  return named;
}

// A stable radix sort, so that repeated rows are summed in the order given.
std::span<NamedRow> sort_by_row(Arena& arena, std::span<NamedRow> named, std::size_t num_rows) {
  std::span<NamedRow> other = arena.array<NamedRow>(named.size());
  for (int shift = 0; num_rows >> shift > 0; shift += 8) {
    std::size_t starts[256] = {};
    for (const NamedRow& each : named) ++starts[each.row >> shift & 255];
    std::exclusive_scan(starts, starts + 256, starts, std::size_t{0});
    for (const NamedRow& each : named) other[starts[each.row >> shift & 255]++] = each;
    std::swap(named, other);
  }
  return named;
}

}  // namespace

std::span<const NamedRow> read_named_rows(Plan& plan, const Leaf& leaf, const RowSparseView& gradient) {
  return sort_by_row(plan.arena, read_indices(plan, leaf, gradient), gradient.num_rows);
}

}  // namespace optx::detail
