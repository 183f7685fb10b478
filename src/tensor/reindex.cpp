#include "tensor/reindex.hpp"

#include <optional>

#include "parallel/threads.hpp"
#include "tensor/elements.hpp"
#include "tensor/quantized.hpp"
#include "tensor/row_moves.hpp"

namespace optx::detail {
namespace {

/// Calls `run(first, last)` for shares of `count` items, on as many threads as `values` are worth.
void in_shares(std::size_t count, std::size_t share, std::size_t values,
               FunctionRef<void(std::size_t, std::size_t)> run) {
  run_tasks((count + share - 1) / share, threads_for(values),
            [&](std::size_t task, std::size_t) { run(task * share, std::min(count, (task + 1) * share)); });
}

constexpr std::size_t kValuesInShare = 256 * kQuantizedBlock;

void copy_plain_rows(const TensorView& from, const TensorView& to, std::span<const std::int64_t> indices) {
  const auto* const old = static_cast<const char*>(from.data());
  auto* const next = static_cast<char*>(writable(to).data());
  const std::size_t width = to.size() / indices.size();
  in_shares(indices.size(), kValuesInShare / width + 1, to.size(), [&](std::size_t first, std::size_t last) {
    with_row_bytes(width * size_of(to.dtype()), [=](auto bytes) {
      for (std::size_t row = first; row < last; ++row) {
        if (indices[row] >= 0)
          std::memcpy(next + row * bytes, old + static_cast<std::size_t>(indices[row]) * bytes, bytes);
      }
    });
  });
}

/// A run is the values that differ only on the axes from `rank` on.
std::optional<std::size_t> old_run(std::size_t run, std::size_t rank, const Shape& old, const Shape& next,
                                   const MovedAxes& axes) {
  std::size_t found = 0;
  for (std::size_t axis = rank, stride = 1; axis-- > 0; stride *= old[axis], run /= next[axis]) {
    const std::size_t own = run % next[axis];
    if (axes[axis] != nullptr && (*axes[axis])[own] < 0) return std::nullopt;
    found += stride * (axes[axis] != nullptr ? static_cast<std::size_t>((*axes[axis])[own]) : own);
  }
  return found;
}

void reindex_with_devices(const TensorView& from, const TensorView& to, const MovedAxes& axes) {
  const DType dtype = element_dtype(to.dtype());
  if (from.device() != to.device()) return copy_reindexed(copy_on(to.device(), from), to, axes);
  if (from.dtype() != dtype) return reindex_with_devices(Tensor(from, dtype), to, axes);
  if (to.dtype() == dtype) return driver_of(to.device()).reindex(from, to, axes);
  const Tensor decoded(to, dtype);
  reindex_with_devices(from, decoded, axes);
  writable(to).copy_from(decoded);
}

}  // namespace

void copy_reindexed(const TensorView& from, const TensorView& to, const MovedAxes& axes) {
  if (to.size() == 0 || from.size() == 0) return;
  std::size_t rank = to.shape().rank();
  std::size_t width = 1;
  while (rank > 0 && axes[rank - 1] == nullptr) width *= to.shape()[--rank];
  if (rank == 0) return writable(to).copy_from(from);
  if (!from.device().is_cpu() || !to.device().is_cpu()) return reindex_with_devices(from, to, axes);
  if (rank == 1 && from.dtype() == to.dtype() && !is_quantized(to.dtype()) && from.is_contiguous() &&
      to.is_contiguous())
    return copy_plain_rows(from, to, *axes[0]);

  // Whole blocks at a time, so that 8-bit state is rounded once.
  const DType dtype = element_dtype(to.dtype());
  in_shares(to.size(), kValuesInShare, to.size(), [&](std::size_t begin, std::size_t end) {
    double taken[kQuantizedBlock];
    alignas(double) char block[sizeof(taken)];
    for (std::size_t first = begin; first < end; first += kQuantizedBlock) {
      const std::size_t count = std::min(kQuantizedBlock, end - first);
      gather(to, first, count, block);
      const auto take = [&](std::size_t run, std::size_t column, std::size_t part, std::size_t done) {
        const std::optional<std::size_t> old = old_run(run, rank, from.shape(), to.shape(), axes);
        if (!old) return;
        gather(from, *old * width + column, part, taken);
        convert(taken, element_dtype(from.dtype()), block + done * size_of(dtype), dtype, part);
      };
      for_each_row_part(width, first, count, take);
      scatter(to, first, count, block);
    }
  });
}

}  // namespace optx::detail
