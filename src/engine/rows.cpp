#include "engine/rows.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/threads.hpp"
#include "support/fail.hpp"
#include "tree/elements.hpp"

namespace optx::detail {
namespace {

// Rows lie far apart, so each is a miss in the cache and often in the TLB.
constexpr std::size_t kRowsAhead = 8;
constexpr std::size_t kMostPrefetchedBytes = 512;

struct NamedRow {
  std::uint64_t row;
  std::size_t position;
};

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

/// Writes one sum for each distinct row, from `next` on.
template <class T>
void sum_part(std::span<const NamedRow> named, const TensorView& values, std::size_t width, T* next,
              void* raw, T* repeat) {
  const bool same_type = values.dtype() == dtype_of<T>();
  for (std::size_t i = 0; i < named.size(); ++i) {
    const bool repeated = i > 0 && named[i].row == named[i - 1].row;
    T* const row = repeated ? repeat : std::exchange(next, next + width);
    gather(values, named[i].position * width, width, same_type ? row : raw);
    if (!same_type) convert(raw, values.dtype(), row, dtype_of<T>(), width);
    if (repeated) std::transform(row, row + width, next - width, next - width, std::plus<>());
  }
}

// Each thread sums the rows that it is likely to sweep, so that they stay in its cache.
template <class T>
const T* sum_rows(Plan& plan, std::span<const NamedRow> named, const TensorView& values, const Rows& rows) {
  T* const compact = plan.spills.array<T>(rows.shape.count()).data();
  const std::size_t count = rows.index.size();
  const std::size_t width = rows.width;
  const std::size_t parts = std::min(threads_for(values.size()), count);
  double* const raw = plan.spills.array<double>(parts * width).data();
  T* const repeat = plan.spills.array<T>(parts * width).data();
  const auto start_of = [&](std::size_t row) {
    return row == count ? named.end() : std::ranges::lower_bound(named, rows.index[row], {}, &NamedRow::row);
  };
  run_tasks(parts, parts, [&](std::size_t part, std::size_t) {
    const std::size_t first = count * part / parts;
    sum_part({start_of(first), start_of(count * (part + 1) / parts)}, values, width, compact + first * width,
             raw + part * width, repeat + part * width);
  });
  return compact;
}

// Calls `visit(row, column, count, done)` for each part of a row within the range.
template <class Visit>
void for_each_part(std::size_t width, std::size_t first, std::size_t count, Visit visit) {
  if (count == 0) return;
  for (std::size_t row = first / width, column = first % width, done = 0; done < count; ++row, column = 0) {
    const std::size_t part = std::min(width - column, count - done);
    visit(row, column, part, done);
    done += part;
  }
}

}  // namespace

void take_rows(Plan& plan, Leaf& leaf, const RowSparseView& gradient) {
  const std::span<NamedRow> named =
      sort_by_row(plan.arena, read_indices(plan, leaf, gradient), gradient.num_rows);
  const std::span<std::size_t> index = plan.arena.array<std::size_t>(named.size());
  std::transform(named.begin(), named.end(), index.begin(), [](const NamedRow& each) { return each.row; });
  const auto count = static_cast<std::size_t>(std::unique(index.begin(), index.end()) - index.begin());
  leaf.rows =
      plan.arena.make(Rows{index.first(count), leaf.shape->with(0, 1).count(), leaf.shape->with(0, count)});

  const void* compact =
      leaf.is_double() ? static_cast<const void*>(sum_rows<double>(plan, named, gradient.values, *leaf.rows))
                       : sum_rows<float>(plan, named, gradient.values, *leaf.rows);
  leaf.source = plan.arena.make(TensorView(compact, leaf.arithmetic(), leaf.rows->shape));
  leaf.on_rows = leaf.source_is_rows = leaf.source_is_scratch = true;
}

void gather_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                 void* buffer) {
  const std::size_t bytes = size_of(tensor.dtype());
  const std::size_t row_bytes = rows.width * bytes;
  for_each_part(rows.width, first, count,
                [&](std::size_t row, std::size_t column, std::size_t part, std::size_t done) {
                  if (column == 0 && row + kRowsAhead < rows.index.size() && tensor.is_contiguous()) {
                    const std::size_t start = rows.index[row + kRowsAhead] * row_bytes;
                    const std::size_t length = std::min(row_bytes, kMostPrefetchedBytes);
                    for (std::size_t byte = 0; byte < length; byte += kLineBytes)
                      prefetch_at(tensor.data(), start + byte);
                    prefetch_at(tensor.data(), start + length - 1);
                  }
                  gather(tensor, rows.index[row] * rows.width + column, part,
                         static_cast<char*>(buffer) + done * bytes);
                });
}

void scatter_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                  const void* buffer) {
  const std::size_t bytes = size_of(tensor.dtype());
  for_each_part(rows.width, first, count,
                [&](std::size_t row, std::size_t column, std::size_t part, std::size_t done) {
                  scatter(tensor, rows.index[row] * rows.width + column, part,
                          static_cast<const char*>(buffer) + done * bytes);
                });
}

void expand_rows(const TensorView& compact, const Rows& rows, std::size_t first, std::size_t count,
                 void* buffer) {
  if (count == 0) return;
  const std::size_t bytes = size_of(compact.dtype());
  std::memset(buffer, 0, count * bytes);
  auto named = std::lower_bound(rows.index.begin(), rows.index.end(), first / rows.width);
  for_each_part(
      rows.width, first, count, [&](std::size_t row, std::size_t column, std::size_t part, std::size_t done) {
        if (named == rows.index.end() || *named != row) return;
        const auto position = static_cast<std::size_t>(named++ - rows.index.begin());
        gather(compact, position * rows.width + column, part, static_cast<char*>(buffer) + done * bytes);
      });
}

}  // namespace optx::detail
