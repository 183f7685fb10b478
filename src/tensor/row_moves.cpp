#include "tensor/row_moves.hpp"

#include <cstring>
#include <optional>

#include "optx/detail/tile.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

// Named rows lie far apart, so each is a miss in the cache and often in the TLB.
constexpr std::size_t kRowsAhead = 8;
constexpr std::size_t kMostPrefetchedBytes = 512;

/// Rows that each lie in one piece of memory.
struct WholeRows {
  char* data;
  std::ptrdiff_t step;
  std::size_t bytes;

  char* operator[](std::size_t row) const { return data + static_cast<std::ptrdiff_t>(row) * step; }
};

std::optional<WholeRows> whole_rows(const TensorView& tensor) {
  if (is_quantized(tensor.dtype())) return std::nullopt;
  std::ptrdiff_t width = 1;
  for (std::size_t axis = tensor.shape().rank(); axis-- > 1;) {
    if (tensor.strides()[axis] != width) return std::nullopt;
    width *= static_cast<std::ptrdiff_t>(tensor.shape()[axis]);
  }
  const auto bytes = static_cast<std::ptrdiff_t>(size_of(tensor.dtype()));
  return WholeRows{static_cast<char*>(const_cast<void*>(tensor.data())), tensor.strides()[0] * bytes,
                   static_cast<std::size_t>(width * bytes)};
}

/// Moves a range of the bytes of the rows `row_at(0)`, `row_at(1)` and so on. `before(i, bytes)` is called
/// for each whole one.
template <bool kToBuffer, class RowAt, class Before>
void move_bytes(const WholeRows rows, RowAt row_at, std::size_t first, std::size_t count, char* buffer,
                Before before) {
  std::size_t row = first / rows.bytes;
  if (const std::size_t skipped = first % rows.bytes; skipped != 0) {
    const std::size_t part = std::min(count, rows.bytes - skipped);
    before(row, rows.bytes);
    copy_bytes<kToBuffer>(rows[row_at(row++)] + skipped, buffer, part);
    buffer += part;
    count -= part;
  }
  const std::size_t whole = count / rows.bytes;
  with_row_bytes(rows.bytes, [=](auto bytes) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < whole; ++i) {
      before(row + i, bytes);
      copy_bytes<kToBuffer>(rows[row_at(row + i)], buffer + i * bytes, bytes);
    }
  });
  if (const std::size_t rest = count % rows.bytes; rest != 0)
    copy_bytes<kToBuffer>(rows[row_at(row + whole)], buffer + count - rest, rest);
}

constexpr auto kNothing = [](std::size_t, std::size_t) {};

template <class Move>
void move_row_by_row(const TensorView& tensor, std::span<const std::size_t> index, std::size_t first,
                     std::size_t count, Move move) {
  const std::size_t width = tensor.size() / tensor.shape()[0];
  const std::size_t bytes = size_of(element_dtype(tensor.dtype()));
  for_each_row_part(width, first, count,
                    [&](std::size_t row, std::size_t column, std::size_t part, std::size_t done) {
                      move(index[row] * width + column, part, done * bytes);
                    });
}

}  // namespace

template <bool kToBuffer>
bool transfer_by_rows(const TensorView& tensor, std::size_t first, std::size_t count, char* buffer) {
  const std::optional<WholeRows> rows = whole_rows(tensor);
  const std::size_t bytes = size_of(tensor.dtype());
  if (rows) move_bytes<kToBuffer>(*rows, std::identity(), first * bytes, count * bytes, buffer, kNothing);
  return rows.has_value();
}

template bool transfer_by_rows<true>(const TensorView&, std::size_t, std::size_t, char*);
template bool transfer_by_rows<false>(const TensorView&, std::size_t, std::size_t, char*);

[[gnu::flatten]] void gather_rows(const TensorView& tensor, std::span<const std::size_t> index,
                                  std::size_t first, std::size_t count, void* buffer) {
  if (count == 0) return;
  char* const to = static_cast<char*>(buffer);
  const std::optional<WholeRows> found = whole_rows(tensor);
  if (!found) {
    return move_row_by_row(
        tensor, index, first, count,
        [&](std::size_t at, std::size_t part, std::size_t done) { gather(tensor, at, part, to + done); });
  }
  const WholeRows rows = *found;
  const std::size_t bytes = size_of(tensor.dtype());
  // The rows of the next call arrive while those of this one are computed on.
  const std::size_t ahead = std::max(kRowsAhead, count * bytes / rows.bytes);
  const auto row_at = [index](std::size_t i) { return index[i]; };
  if ((first + count) * bytes / rows.bytes + ahead >= index.size())
    return move_bytes<true>(rows, row_at, first * bytes, count * bytes, to, kNothing);
  move_bytes<true>(rows, row_at, first * bytes, count * bytes, to, [=](std::size_t i, std::size_t row_bytes) {
    const char* const start = rows[index[i + ahead]];
    const std::size_t length = std::min(row_bytes, kMostPrefetchedBytes);
    for (std::size_t byte = 0; byte < length; byte += kLineBytes) prefetch_at(start, byte);
    if (length > kLineBytes / 2) prefetch_at(start, length - 1);
  });
}

[[gnu::flatten]] void scatter_rows(const TensorView& tensor, std::span<const std::size_t> index,
                                   std::size_t first, std::size_t count, const void* buffer,
                                   std::uint64_t seed) {
  if (count == 0) return;
  char* const from = static_cast<char*>(const_cast<void*>(buffer));
  if (const std::optional<WholeRows> rows = whole_rows(tensor)) {
    const std::size_t bytes = size_of(tensor.dtype());
    return move_bytes<false>(
        *rows, [index](std::size_t i) { return index[i]; }, first * bytes, count * bytes, from, kNothing);
  }
  move_row_by_row(tensor, index, first, count, [&](std::size_t at, std::size_t part, std::size_t done) {
    scatter(tensor, at, part, from + done, seed);
  });
}

}  // namespace optx::detail
