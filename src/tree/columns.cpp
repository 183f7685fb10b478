#include "optx/detail/columns.hpp"

#include "support/fail.hpp"
#include "tree/node.hpp"
#include "tree/overlap.hpp"

namespace optx::detail {

TreeView column_leaf(FindColumn find, DType dtype, const std::vector<ColumnAxis>& axes) {
  if (axes.size() > max_rank)
    fail("columns", "expected arrays nested at most {} deep, got {}", max_rank - 1, axes.size() - 1);
  Shape shape;
  Strides strides{};
  for (const auto& [extent, step_bytes] : axes) {
    if (step_bytes % size_of(dtype) != 0) {
      fail("columns", "expected a struct whose size is a multiple of that of its {} field, got {} bytes",
           to_string(dtype), step_bytes);
    }
    strides[shape.rank()] = static_cast<std::ptrdiff_t>(step_bytes / size_of(dtype));
    shape.push_back(extent);
  }
  return TreeView::from_function([=, start_of = std::move(find)] {
    const ColumnStart start = start_of();
    return TensorView(start.first, dtype, shape.with(0, start.structs), strides);
  });
}

TreeRef writable_columns(const TreeView& columns) {
  refuse_overlap(columns);
  return Node::make_ref(columns);
}

}  // namespace optx::detail
