// Giving a Fill's values to the cells that have no old one.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "remap/remapping.hpp"

namespace optx::detail {

/// Neighbouring cells of a new row, counted in values.
struct CellRun {
  std::size_t to;
  std::size_t count;
  /// Where the cells start in the old row; none for new cells.
  std::optional<std::size_t> from;
};

/// The new cells of `out`, which holds the result's rows from `first_row` on and is not empty.
class NewCells {
 public:
  /// Refuses a fill that these cells cannot take.
  NewCells(Tensor& out, std::size_t first_row, const std::vector<CellRun>& runs, const Remapping& remapping);

  /// True if `fill` must first be shown every kept row of the whole result.
  bool needs_kept_rows() const { return !sums_.empty(); }
  void add_kept_row(const char* old_row, DType dtype);

  /// The kept cells are in place by now.
  void fill();

 private:
  bool is_new_row(std::size_t row) const;
  /// Calls `visit(first, count)` for each run of new cells in `out`.
  void for_each_run(FunctionRef<void(std::size_t, std::size_t)> visit) const;
  void store(std::size_t first, std::size_t count, const double* values);
  void fill_constant(double value);
  void fill_by_position(const Fill::Function& function);
  void fill_means();
  void fill_means_along(std::size_t axis, const AxisIndices& indices);

  Tensor& out_;
  std::size_t first_row_;
  std::size_t row_size_;
  const std::vector<CellRun>& runs_;
  const Remapping& remapping_;
  /// Null if there is nothing to fill.
  const Fill* fill_ = nullptr;
  std::vector<double> sums_;
  std::vector<double> scratch_;
  double kept_rows_ = 0;
};

}  // namespace optx::detail
