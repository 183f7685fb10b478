#include "remap/remapping.hpp"

#include <algorithm>
#include <new>
#include <numeric>

#include "io/safetensors/finite.hpp"
#include "remap/fill.hpp"
#include "support/arguments.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"
#include "tensor/memory.hpp"

namespace optx::detail {
namespace {

std::size_t values_after(const Shape& shape, std::size_t axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), std::size_t{1}, std::multiplies());
}

/// Cuts a new row into the longest runs that are all new, or that lie side by side in the old row too.
class RowCutter {
 public:
  RowCutter(const Shape& old_shape, const Shape& new_shape, const Remapping& remapping)
      : old_shape_(old_shape), new_shape_(new_shape), axes_(remapping.axes) {
    while (plain_from_ > 1 && !axes_[plain_from_ - 1]) --plain_from_;
    cut(1, 0);
  }

  std::vector<CellRun> runs;

 private:
  void cut(std::size_t axis, std::size_t from) {
    if (axis == plain_from_) return add(from, values_after(new_shape_, axis - 1));
    const std::size_t old_step = values_after(old_shape_, axis);
    for (std::size_t i = 0; i < new_shape_[axis]; ++i) {
      const std::int64_t index = axes_[axis] ? (*axes_[axis])[i] : static_cast<std::int64_t>(i);
      index < 0 ? add(std::nullopt, values_after(new_shape_, axis))
                : cut(axis + 1, from + static_cast<std::size_t>(index) * old_step);
    }
  }

  void add(std::optional<std::size_t> from, std::size_t count) {
    if (runs.empty()) return runs.push_back({0, count, from});
    CellRun& last = runs.back();
    if (last.from ? from == *last.from + last.count : !from) {
      last.count += count;
    } else {
      runs.push_back({last.to + last.count, count, from});
    }
  }

  const Shape& old_shape_;
  const Shape& new_shape_;
  const std::vector<std::optional<AxisIndices>>& axes_;
  std::size_t plain_from_ = axes_.size();
};

/// For each old row, the new rows from `first` to before `end` that it feeds, as a linked list.
class RowTargets {
 public:
  static constexpr std::size_t kNone = SIZE_MAX;

  RowTargets(const std::optional<AxisIndices>& indices, std::size_t old_rows, std::size_t first,
             std::size_t end)
      : first_(first), heads_(old_rows, kNone) {
    for (std::size_t row = first; row < end; ++row) {
      const std::int64_t old = indices ? (*indices)[row] : static_cast<std::int64_t>(row);
      if (old < 0) continue;
      if (indices && row + kAhead < end && (*indices)[row + kAhead] >= 0)
        __builtin_prefetch(&heads_[static_cast<std::size_t>((*indices)[row + kAhead])]);
      const std::size_t earlier = std::exchange(heads_[static_cast<std::size_t>(old)], row);
      if (earlier == kNone) continue;
      links_.resize(end - first, kNone);
      links_[row - first] = earlier;
    }
  }

  std::size_t head(std::size_t old_row) const { return old_row < heads_.size() ? heads_[old_row] : kNone; }
  std::size_t next(std::size_t row) const { return links_.empty() ? kNone : links_[row - first_]; }

  /// How far ahead the rows' scattered memory is prefetched.
  static constexpr std::size_t kAhead = 16;

 private:
  std::size_t first_;
  std::vector<std::size_t> heads_;
  /// Empty unless some old row feeds two.
  std::vector<std::size_t> links_;
};

/// Calls `visit(old_row, values)` for each old row that feeds a new one, in order.
template <class Visit>
void for_each_needed_row(const OldTensor& old, const RowTargets& targets, std::int64_t max_rows,
                         const RemapProgress& progress, Visit visit) {
  const std::size_t rows = old.type.shape[0];
  const std::size_t row_bytes = values_after(old.type.shape, 0) * size_of(old.type.dtype);
  std::size_t piece_rows = std::clamp<std::size_t>(kBlockBytes / row_bytes, 1, rows);
  if (max_rows != -1) piece_rows = std::min(piece_rows, static_cast<std::size_t>(max_rows));
  const std::shared_ptr<void> piece = allocate(piece_rows * row_bytes);
  for (std::size_t first = 0; first < rows;) {
    if (targets.head(first) == RowTargets::kNone) {
      ++first;
      continue;
    }
    std::size_t end = std::min(rows, first + piece_rows);
    while (targets.head(end - 1) == RowTargets::kNone) --end;
    old.read(first * row_bytes, (end - first) * row_bytes, piece.get());
    for (std::size_t row = first; row < end; ++row) {
      if (targets.head(row) != RowTargets::kNone)
        visit(row, static_cast<const char*>(piece.get()) + (row - first) * row_bytes);
    }
    first = end;
    if (progress) progress(end, rows);
  }
}

}  // namespace

AxisIndices leading_indices(std::size_t kept, std::size_t extent) {
  AxisIndices indices(extent, -1);
  std::iota(indices.begin(), indices.begin() + static_cast<std::ptrdiff_t>(kept), 0);
  return indices;
}

std::size_t checked_axis(std::string_view where, std::int64_t axis, const Shape& shape) {
  const auto rank = static_cast<std::int64_t>(shape.rank());
  if (axis < -rank || axis >= rank) fail(where, "expected an axis of {}, got {}", to_string(shape), axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

void require_max_rows(std::string_view function, std::int64_t max_rows_in_memory) {
  if (max_rows_in_memory < 1 && max_rows_in_memory != -1) {
    Arguments(function).refuse("max_rows_in_memory", "positive, or -1 for no limit",
                               std::to_string(max_rows_in_memory));
  }
}

OldTensor OldTensor::of(const StoredTensor& stored) {
  if (is_quantized(stored.type().dtype)) {
    const auto codes = std::make_shared<const Tensor>(load_tensor(stored));
    const OldTensor decoded = of(codes->view());
    return {decoded.type, [codes, read = decoded.read](std::size_t first, std::size_t bytes, void* out) {
              read(first, bytes, out);
            }};
  }
  return {stored.type(),
          [&stored](std::size_t first, std::size_t bytes, void* out) { stored.read(first, bytes, out); }};
}

OldTensor OldTensor::of(const TensorView& memory) {
  return {{element_dtype(memory.dtype()), memory.shape()},
          [memory](std::size_t first, std::size_t bytes, void* out) {
            const std::size_t width = size_of(element_dtype(memory.dtype()));
            gather(memory, first / width, bytes / width, out);
          }};
}

Shape Remapping::new_shape(const Shape& old) const {
  Shape shape;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const std::optional<AxisIndices>& indices = axes[axis];
    shape.push_back(indices ? indices->size() : old[axis]);
    if (!indices) continue;
    const auto beyond = std::find_if(indices->begin(), indices->end(), [&](std::int64_t index) {
      return index < -1 || index >= static_cast<std::int64_t>(old[axis]);
    });
    if (beyond == indices->end()) continue;
    const std::string name = axis == 0          ? "row"
                             : axes.size() == 2 ? "column"
                                                : fmt::format("axis {} index", axis);
    fail(where, "new {0} {1} needs old {0} {2}, but the old shape is {3}", name, beyond - indices->begin(),
         *beyond, to_string(old));
  }
  return shape;
}

Tensor result_tensor(std::string_view where, DType dtype, const Shape& shape) {
  try {
    return Tensor::uninitialized(dtype, shape);
  } catch (const std::bad_alloc&) {
    fail(where, "there is not enough memory for a result of shape {}", to_string(shape));
  }
}

void remap_into(Tensor& out, std::size_t first_row, const OldTensor& old, const Remapping& remapping,
                const RemapProgress& progress) {
  if (out.size() == 0) return;
  if (is_quantized(out.dtype())) {
    Tensor wide = result_tensor(remapping.where, DType::f32, out.shape());
    if (!remapping.fill) wide.ref().copy_from(out);
    remap_into(wide, first_row, old, remapping, progress);
    return out.ref().copy_from(wide);
  }
  const std::vector<CellRun> runs = RowCutter(old.type.shape, out.shape(), remapping).runs;
  NewCells new_cells(out, first_row, runs, remapping);
  if (old.type.shape.count() == 0) return new_cells.fill();

  const std::optional<AxisIndices>& rows = remapping.axes[0];
  const std::size_t end_row = first_row + out.shape()[0];
  // A mean is of the whole result's rows, also those that other shards hold.
  const bool sums = new_cells.needs_kept_rows() && rows;
  const RowTargets targets(rows, old.type.shape[0], sums ? 0 : first_row, sums ? rows->size() : end_row);

  const std::size_t old_width = size_of(old.type.dtype);
  const std::size_t new_width = size_of(out.dtype());
  const std::size_t row_bytes = out.bytes() / out.shape()[0];
  const auto memory_of = [&](std::size_t row) -> char* {
    return row >= first_row && row < end_row ? static_cast<char*>(out.data()) + (row - first_row) * row_bytes
                                             : nullptr;
  };
  const auto place = [&](std::size_t old_row, const char* values) {
    __builtin_prefetch(memory_of(targets.head(old_row + RowTargets::kAhead)), 1);
    for (std::size_t row = targets.head(old_row); row != RowTargets::kNone; row = targets.next(row)) {
      if (sums) new_cells.add_kept_row(values, old.type.dtype);
      char* const memory = memory_of(row);
      if (memory == nullptr) continue;
      for (const CellRun& run : runs) {
        if (run.from)
          convert_in_range(remapping.where, values + *run.from * old_width, old.type.dtype,
                           memory + run.to * new_width, out.dtype(), run.count);
      }
    }
  };
  for_each_needed_row(old, targets, remapping.max_rows_in_memory, progress, place);
  new_cells.fill();
}

}  // namespace optx::detail
