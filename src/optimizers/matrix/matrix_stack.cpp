#include "optimizers/matrix/matrix_stack.hpp"

#include "support/fail.hpp"

namespace optx::detail {

std::size_t extent_of(const Shape& shape, AxisSet axes) {
  std::size_t extent = 1;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) extent *= axes[axis] ? shape[axis] : 1;
  return extent;
}

LeafValues<MuonDimensionNumbers> MatrixReader::resolve(const TreeView& params) const {
  const std::string what = fmt::format("{}: weight_dimension_numbers", function);
  LeafValues<MuonDimensionNumbers> values = given.value_or(MuonDimensionNumbers{}).resolve(params, what);
  for_each_value(params, values,
                 [&](const Path& path, const TensorView& param, const MuonDimensionNumbers& numbers) {
                   axes_of(param.shape(), param.layout(), &numbers, [&] { return path.quoted(); });
                 });
  return values;
}

MatrixAxes MatrixReader::axes_of(const Shape& shape, WeightLayout layout, const MuonDimensionNumbers* numbers,
                                 FunctionRef<std::string()> leaf) const {
  if (numbers == nullptr) fail(function, "weight_dimension_numbers gives no value for {}", leaf());
  if (given ? shape.rank() < 2 : !is_one_matrix(shape, layout)) {
    fail(function, "expected {} to have rank {}, got shape {}", leaf(),
         given ? "2 or more" : "2, or weight_dimension_numbers", to_string(shape));
  }
  if (!given) {
    const std::size_t output = output_axis(shape, layout);
    return {AxisSet((1U << shape.rank()) - 1).reset(output), AxisSet().set(output), output == 0};
  }
  const MatrixAxes axes{checked_axes(numbers->reduction_axis, shape, function, leaf),
                        checked_axes(numbers->output_axis, shape, function, leaf)};
  if ((axes.inputs & axes.outputs).any() || axes.inputs.none() || axes.outputs.none()) {
    fail(function, "expected reduction_axis and output_axis to name different axes of {}, at least one each",
         leaf());
  }
  return axes;
}

ByLeaf<MatrixAxes> MatrixReader::read(const Updates& updates,
                                      const LeafValues<MuonDimensionNumbers>& values) const {
  const Scope& scope = scope_of(updates);
  const std::span<const void*> numbers = bind_values(scope, values.resolved.get());
  return {scope, [&](std::size_t i) -> MatrixAxes {
            const Leaf& leaf = *scope.leaves[i];
            if (leaf.shape == nullptr) return {};
            return axes_of(*leaf.shape, leaf.layout, static_cast<const MuonDimensionNumbers*>(numbers[i]),
                           [&] { return scope.plan.path_of(leaf); });
          }};
}

std::span<const std::size_t> offsets_of(const Shape& shape, AxisSet axes, Arena& arena) {
  const std::span<std::size_t> offsets = arena.array<std::size_t>(extent_of(shape, axes));
  offsets[0] = 0;
  std::size_t count = 1;
  for (std::size_t axis = shape.rank(), stride = 1; axis-- > 0; stride *= shape[axis]) {
    if (!axes[axis]) continue;
    for (std::size_t i = count; i < count * shape[axis]; ++i) offsets[i] = offsets[i - count] + stride;
    count *= shape[axis];
  }
  return offsets;
}

}  // namespace optx::detail
