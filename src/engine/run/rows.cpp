#include "engine/run/rows.hpp"

#include <algorithm>
#include <cstring>

#include "engine/run/threads.hpp"
#include "tree/elements.hpp"

namespace optx::detail {
namespace {

// Rows lie far apart, so each is a miss in the cache and often in the TLB.
constexpr std::size_t kRowsAhead = 8;
constexpr std::size_t kMostPrefetchedBytes = 512;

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
T* sum_rows(Arena& scratch, std::span<const NamedRow> named, const TensorView& values, const Rows& rows) {
  T* const compact = scratch.array<T>(std::max<std::size_t>(rows.shape.count(), 1)).data();
  const std::size_t count = rows.index.size();
  const std::size_t width = rows.width;
  const std::size_t parts = std::min(threads_for(values.size()), count);
  double* const raw = scratch.array<double>(parts * width).data();
  T* const repeat = scratch.array<T>(parts * width).data();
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

void* sum_named_rows(std::span<const NamedRow> named, const TensorView& values, const Rows& rows,
                     DType arithmetic, Arena& scratch) {
  if (arithmetic == DType::f64) return sum_rows<double>(scratch, named, values, rows);
  return sum_rows<float>(scratch, named, values, rows);
}

void gather_rows(const TensorView& tensor, const Rows& rows, std::size_t first, std::size_t count,
                 void* buffer) {
  const std::size_t bytes = size_of(element_dtype(tensor.dtype()));
  const std::size_t row_bytes = rows.width * size_of(tensor.dtype());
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
                  const void* buffer, std::uint64_t seed) {
  const std::size_t bytes = size_of(element_dtype(tensor.dtype()));
  for_each_part(rows.width, first, count,
                [&](std::size_t row, std::size_t column, std::size_t part, std::size_t done) {
                  scatter(tensor, rows.index[row] * rows.width + column, part,
                          static_cast<const char*>(buffer) + done * bytes, seed);
                });
}

void expand_rows(const void* compact, std::size_t bytes, const Rows& rows, std::size_t first,
                 std::size_t count, void* buffer) {
  if (count == 0) return;
  std::memset(buffer, 0, count * bytes);
  auto named = std::lower_bound(rows.index.begin(), rows.index.end(), first / rows.width);
  for_each_part(rows.width, first, count,
                [&](std::size_t row, std::size_t column, std::size_t part, std::size_t done) {
                  if (named == rows.index.end() || *named != row) return;
                  const auto position = static_cast<std::size_t>(named++ - rows.index.begin());
                  std::memcpy(static_cast<char*>(buffer) + done * bytes,
                              static_cast<const char*>(compact) + (position * rows.width + column) * bytes,
                              part * bytes);
                });
}

}  // namespace optx::detail
