#include "transfer/moves.hpp"

#include <algorithm>
#include <cstring>

#include "io/safetensors/finite.hpp"
#include "remap/remapping.hpp"
#include "state/dormant.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "tensor/memory.hpp"
#include "tensor/reindex.hpp"

namespace optx::detail {
namespace {

std::string where_of(std::string_view where, const Move& move) {
  return fmt::format("{}: {}", where, quoted_path(move.name));
}

/// For a tensor that is loaded as it is. remap_into checks the others, and only the cells that they keep.
void require_in_range(std::string_view where, const Move& move, const StoredTensor& stored) {
  const DType dtype = element_dtype(move.to.dtype());
  if (!can_overflow(element_dtype(stored.type().dtype), dtype)) return;
  const std::string leaf = where_of(where, move);
  const OldTensor old = OldTensor::of(stored);
  const std::size_t width = size_of(old.type.dtype);
  const std::size_t most = std::min(move.to.size(), kBlockBytes / width);
  const std::shared_ptr<void> values = allocate(most * width);
  const std::shared_ptr<void> converted = allocate(most * width);
  for (std::size_t first = 0; first < move.to.size(); first += most) {
    const std::size_t count = std::min(most, move.to.size() - first);
    old.read(first * width, count * width, values.get());
    convert_in_range(leaf, values.get(), old.type.dtype, converted.get(), dtype, count);
  }
}

Tensor reindexed(std::string_view where, const Move& move, const StoredTensor& stored,
                 std::int64_t max_rows) {
  Remapping remapping{where_of(where, move), {}, std::nullopt, max_rows};
  if (move.fill != nullptr) remapping.fill = *move.fill;
  remapping.axes.resize(move.to.shape().rank());
  for (std::size_t axis = 0; axis < remapping.axes.size(); ++axis) {
    if (move.axes[axis] != nullptr) remapping.axes[axis] = *move.axes[axis];
  }
  Tensor result = Tensor::uninitialized(move.to.dtype(), move.to.shape());
  result.ref().copy_from(move.start != nullptr ? *move.start : move.to);
  remap_into(result, 0, OldTensor::of(stored), remapping);
  return result;
}

/// TensorRef::copy_from would allocate for strided memory.
void copy_values(const TensorView& from, const TensorView& to) {
  const bool is_strided = !from.is_contiguous() || !to.is_contiguous();
  is_strided&& from.device().is_cpu() && to.device().is_cpu() ? copy_in_chunks(from, to)
                                                              : writable(to).copy_from(from);
}

/// The target starts as the new parameter, and stays so wherever that differs from the old one.
void copy_where_unchanged(const TensorView& from, const Move& move) {
  const TensorView& to = move.to;
  Tensor before(to);
  Tensor carried(to);
  copy_reindexed(*move.old_param, before, move.axes);
  copy_reindexed(from, carried, move.axes);
  if (!to.device().is_cpu()) return driver_of(to.device()).copy_where_equal(carried, to, before);
  const std::size_t width = size_of(to.dtype());
  char* const now = static_cast<char*>(writable(to).data());
  for (std::size_t at = 0; at < to.bytes(); at += width) {
    if (std::memcmp(now + at, static_cast<const char*>(before.data()) + at, width) == 0)
      std::memcpy(now + at, static_cast<const char*>(carried.data()) + at, width);
  }
}

void write_zeros(const Zeros& zeros, const Move& move) {
  if (move.to.device().is_cpu() && is_all_zero(move.to)) return;  // Its pages may never have been touched.
  move.reindexes()
      ? copy_reindexed(Tensor::zeros(element_dtype(move.to.dtype()), zeros.shape), move.to, move.axes)
      : fill_with_zeros(move.to);
}

}  // namespace

void Moves::prepare(std::string_view where, std::int64_t max_rows_in_memory) {
  std::vector<const StoredTensor*> sources;
  for (const Move& move : all) {
    if (const auto* stored = std::get_if<const StoredTensor*>(&move.from)) sources.push_back(*stored);
  }
  if (!sources.empty()) verify_tensors(sources);
  for (Move& move : all) {
    const auto* stored = std::get_if<const StoredTensor*>(&move.from);
    if (stored == nullptr) continue;
    if (move.reindexes()) {
      move = {move.name, move.to, keep(reindexed(where, move, **stored, max_rows_in_memory))};
    } else {
      require_in_range(where, move, **stored);
      reads_.push_back({*stored, move.to});
      move.start = nullptr;
    }
  }
}

void Moves::write() const {
  if (!reads_.empty()) read_tensors(reads_, Verification::already_done);
  for (const Move& move : all) {
    if (move.start != nullptr) copy_values(*move.start, move.to);
    if (const auto* zeros = std::get_if<Zeros>(&move.from)) write_zeros(*zeros, move);
    const auto* from = std::get_if<TensorView>(&move.from);
    if (from == nullptr) continue;
    if (move.old_param != nullptr) {
      copy_where_unchanged(*from, move);
    } else {
      move.reindexes() ? copy_reindexed(*from, move.to, move.axes) : copy_values(*from, move.to);
    }
  }
}

}  // namespace optx::detail
