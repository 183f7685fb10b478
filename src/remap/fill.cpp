#include "remap/fill.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "io/safetensors/finite.hpp"
#include "support/arguments.hpp"
#include "support/hash.hpp"
#include "support/messages.hpp"
#include "tensor/elements.hpp"

namespace optx {

Fill Fill::truncated_normal(double stddev, std::uint64_t seed) {
  detail::Arguments("Fill::truncated_normal").non_negative("stddev", stddev);
  return [stddev, seed](Position position) {
    std::uint64_t key = detail::mix(0, seed);
    for (const std::size_t index : position) key = detail::mix(key, index);
    std::uint64_t draws = 0;
    const auto uniform = [&] { return static_cast<double>((detail::mix(key, draws++) >> 11) + 1) * 0x1p-53; };
    while (true) {
      const double radius = std::sqrt(-2 * std::log(uniform()));  // Box and Muller's method.
      const double value = radius * std::cos(2 * std::numbers::pi * uniform());
      if (std::abs(value) <= 2) return stddev * value;
    }
  };
}

namespace detail {
namespace {

constexpr std::size_t kFillChunk = 1024;

bool holds(DType dtype, double value) {
  const double stored = Tensor(Tensor(value), dtype).item();
  return is_float(dtype) ? !std::isnan(value) && std::isinf(stored) == std::isinf(value) : stored == value;
}

void require_holds(std::string_view where, DType dtype, double value) {
  if (!holds(dtype, value)) fail(where, "expected a fill that {} can hold, got {}", to_string(dtype), value);
}

bool is_kept(std::int64_t index) { return index >= 0; }

}  // namespace

NewCells::NewCells(Tensor& out, std::size_t first_row, const std::vector<CellRun>& runs,
                   const Remapping& remapping)
    : out_(out),
      first_row_(first_row),
      row_size_(out.size() / out.shape()[0]),
      runs_(runs),
      remapping_(remapping) {
  if (!remapping.fill) return;
  const auto& rule = rule_of(*remapping.fill);
  const auto* function = std::get_if<Fill::Function>(&rule);
  if (function != nullptr && !*function)
    fail(remapping.where, "expected a fill that can be called, got an empty one");
  const auto* constant = std::get_if<double>(&rule);
  if (constant != nullptr && is_numeric(out.dtype())) require_holds(remapping.where, out.dtype(), *constant);

  bool has_new_rows = false;
  for (std::size_t row = 0; row < out.shape()[0]; ++row) has_new_rows = has_new_rows || is_new_row(row);
  if (!has_new_rows && std::all_of(runs.begin(), runs.end(), [](const CellRun& run) { return run.from; }))
    return;
  if (!is_numeric(out.dtype()))
    fail(remapping.where, "cannot fill the new cells of a tensor of dtype {}", to_string(out.dtype()));
  fill_ = &*remapping.fill;
  if (!std::holds_alternative<Fill::Mean>(rule)) return;

  for (std::size_t axis = 0; axis < remapping.axes.size(); ++axis) {
    const std::optional<AxisIndices>& indices = remapping.axes[axis];
    if (indices && std::none_of(indices->begin(), indices->end(), is_kept))
      fail(remapping.where, "cannot fill with a mean, since nothing is kept on axis {}", axis);
  }
  const std::optional<AxisIndices>& rows = remapping.axes[0];
  if (!has_new_rows || !rows) return;
  kept_rows_ = static_cast<double>(std::count_if(rows->begin(), rows->end(), is_kept));
  sums_.resize(row_size_);
  scratch_.resize(row_size_);
}

bool NewCells::is_new_row(std::size_t row) const {
  const std::optional<AxisIndices>& rows = remapping_.axes[0];
  return rows && !is_kept((*rows)[first_row_ + row]);
}

void NewCells::add_kept_row(const char* old_row, DType dtype) {
  for (const CellRun& run : runs_) {
    if (run.from)
      convert(old_row + *run.from * size_of(dtype), dtype, &scratch_[run.to], DType::f64, run.count);
  }
  // Dividing first keeps the sum finite.
  for (std::size_t i = 0; i < row_size_; ++i) sums_[i] += scratch_[i] / kept_rows_;
}

void NewCells::for_each_run(FunctionRef<void(std::size_t, std::size_t)> visit) const {
  for (std::size_t row = 0; row < out_.shape()[0]; ++row) {
    if (is_new_row(row)) {
      visit(row * row_size_, row_size_);
      continue;
    }
    for (const CellRun& run : runs_) {
      if (!run.from) visit(row * row_size_ + run.to, run.count);
    }
  }
}

void NewCells::store(std::size_t first, std::size_t count, const double* values) {
  const DType dtype = out_.dtype();
  void* const cells = static_cast<char*>(out_.data()) + first * size_of(dtype);
  convert(values, DType::f64, cells, dtype, count);
  if (finiteness_of(cells, dtype, count) == Finiteness::finite) return;
  // A function may mean its infinity, but one masked row must not mask all the new ones.
  const bool is_mean = std::holds_alternative<Fill::Mean>(rule_of(*fill_));
  for (const double value : std::span(values, count)) {
    if (is_mean && !std::isfinite(value))
      fail(remapping_.where, "expected a finite mean of the kept cells, got {}; fill with a number", value);
    require_holds(remapping_.where, dtype, value);
  }
}

void NewCells::fill_constant(double value) {
  const Tensor chunk = Tensor::full(out_.dtype(), {kFillChunk}, value);
  for_each_run([&](std::size_t first, std::size_t count) {
    for (std::size_t done = 0; done < count; done += kFillChunk)
      scatter(out_.view(), first + done, std::min(kFillChunk, count - done), chunk.data());
  });
}

void NewCells::fill_by_position(const Fill::Function& function) {
  const Shape& shape = out_.shape();
  std::vector<std::size_t> position(shape.rank());
  for_each_run([&](std::size_t first, std::size_t count) {
    scratch_.resize(count);
    for (std::size_t i = 0; i < count; ++i) {
      for (std::size_t axis = shape.rank(), rest = first + i; axis-- > 0; rest /= shape[axis])
        position[axis] = rest % shape[axis];
      position[0] += first_row_ + remapping_.row_offset;
      scratch_[i] = function(position);
    }
    store(first, count, scratch_.data());
  });
}

void NewCells::fill_means_along(std::size_t axis, const AxisIndices& indices) {
  std::size_t inner = 1;
  for (std::size_t later = axis + 1; later < out_.shape().rank(); ++later) inner *= out_.shape()[later];
  const auto kept = static_cast<double>(std::count_if(indices.begin(), indices.end(), is_kept));
  scratch_.resize(inner);
  for (std::size_t start = 0; start < out_.size(); start += indices.size() * inner) {
    sums_.assign(inner, 0);
    for (std::size_t i = 0; i < indices.size(); ++i) {
      if (!is_kept(indices[i])) continue;
      gather_doubles(out_.view(), start + i * inner, inner, scratch_.data());
      for (std::size_t k = 0; k < inner; ++k) sums_[k] += scratch_[k] / kept;
    }
    for (std::size_t i = 0; i < indices.size(); ++i) {
      if (!is_kept(indices[i])) store(start + i * inner, inner, sums_.data());
    }
  }
}

// Axis by axis, so a cell that is new on two axes ends as the mean over both.
void NewCells::fill_means() {
  fill_constant(0);
  for (std::size_t row = 0; row < out_.shape()[0]; ++row) {
    if (is_new_row(row)) store(row * row_size_, row_size_, sums_.data());
  }
  for (std::size_t axis = 1; axis < remapping_.axes.size(); ++axis) {
    if (const std::optional<AxisIndices>& indices = remapping_.axes[axis]) fill_means_along(axis, *indices);
  }
}

void NewCells::fill() {
  if (fill_ == nullptr) return;
  if (const auto* constant = std::get_if<double>(&rule_of(*fill_))) return fill_constant(*constant);
  if (const auto* function = std::get_if<Fill::Function>(&rule_of(*fill_)))
    return fill_by_position(*function);
  fill_means();
}

}  // namespace detail
}  // namespace optx
