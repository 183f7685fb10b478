// Copying the kept cells of an old tensor to their new places, a few rows at a time, and filling the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors/archive.hpp"
#include "optx/remap.hpp"

namespace optx::detail {

/// For each new position on an axis, the old one, or -1.
using AxisIndices = std::vector<std::int64_t>;

/// 0 to `kept` - 1, and then -1 up to `extent`.
AxisIndices leading_indices(std::size_t kept, std::size_t extent);

/// Counts a negative axis from the end. Errors start with `where`, here and below.
std::size_t checked_axis(std::string_view where, std::int64_t axis, const Shape& shape);

void require_max_rows(std::string_view function, std::int64_t max_rows_in_memory);

struct OldTensor {
  LeafType type;
  /// Copies a run of its row-major bytes, which is a whole number of values.
  std::function<void(std::size_t first, std::size_t bytes, void* out)> read;

  /// `stored` must outlive the result, and the caller verifies its checksums.
  static OldTensor of(const StoredTensor& stored);
  static OldTensor of(const TensorView& memory);
};

struct Remapping {
  std::string where;
  /// The indices of each axis, of one or more. An axis without indices stays as it is.
  std::vector<std::optional<AxisIndices>> axes;
  /// Without a fill, new cells keep their value.
  std::optional<Fill> fill{};
  std::int64_t max_rows_in_memory = -1;
  /// What a fill adds to the row of a position.
  std::size_t row_offset = 0;

  /// The result's shape. Refuses an index that `old` does not have.
  Shape new_shape(const Shape& old) const;
};

using RemapProgress = std::function<void(std::size_t done, std::size_t total)>;

/// Makes `out`, of any dtype that the old one converts to, the rows of the result from `first_row` on.
/// `remapping` has passed `new_shape`.
void remap_into(Tensor& out, std::size_t first_row, const OldTensor& old, const Remapping& remapping,
                const RemapProgress& progress = {});

/// A tensor for remap_into to fill. Too little memory is an Error.
Tensor result_tensor(std::string_view where, DType dtype, const Shape& shape);

}  // namespace optx::detail
