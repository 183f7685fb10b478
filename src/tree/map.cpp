// The functions of tree_math.hpp that make a tree leaf by leaf.
#include "optx/tree_math.hpp"
#include "support/arguments.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"
#include "tree/surroundings.hpp"

namespace optx {

using detail::Node;
using detail::Path;

Tree map(const TreeView& tree, const std::function<Tree(const std::string&, const TensorView&)>& function) {
  return map_leaves(Node(tree), [&](const Path& path, const Node& leaf) {
    const TreeView view = leaf.view_within(tree);
    return leaf.kind() == TreeKind::tensor ? function(path.text(), view.tensor()) : view.to_tree();
  });
}

Tree zeros_like(const TreeView& tree) {
  return map_leaves(Node(tree), [](const Path&, const Node& leaf) -> Tree {
    const auto type = detail::type_of(leaf.content());
    if (!type) return absent;
    return Tensor::zeros(type->dtype, type->shape, type->device);
  });
}

namespace {

Tree filled_state(const TreeView& params, double value, std::optional<DType> dtype,
                  const detail::Quantizer* quantizer) {
  return map_leaves(Node(params), [&](const Path& path, const Node& leaf) -> Tree {
    const auto type = detail::type_of(leaf.content());
    if (!type || !is_float(type->dtype)) return absent;
    const DType wide = dtype.value_or(detail::arithmetic_dtype(type->dtype));
    const bool is_narrow = quantizer != nullptr && quantizer->takes(path.hash, type->shape);
    return Tensor::full(is_narrow ? quantizer->dtype() : wide, type->shape, value, type->device);
  });
}

}  // namespace

Tree state_like(const TreeView& params, double value, std::optional<DType> dtype) {
  detail::Arguments("state_like").float_dtype("dtype", dtype);
  return filled_state(params, value, dtype, nullptr);
}

Tree average_like(const TreeView& params, Average kind, double value, std::optional<DType> dtype) {
  const detail::Arguments arguments("average_like");
  arguments.float_dtype("dtype", dtype);
  if (kind == Average::non_negative) arguments.non_negative("value", value);
  const detail::Quantizer quantizer(kind);
  return filled_state(params, value, dtype, &quantizer);
}

void detail::require_cpu(std::string_view function, const TreeView& tree) {
  if (!has_devices()) return;
  for_each_present(Node(tree), [&](const Path& path, const Node& leaf) {
    const LeafContent content = leaf.content();
    const auto* sparse = std::get_if<RowSparseView>(&content);
    const TensorView* tensor = sparse != nullptr ? &sparse->values : std::get_if<TensorView>(&content);
    if (tensor != nullptr && !tensor->device().is_cpu()) require_cpu(function, path.quoted(), *tensor);
  });
}

Tree to(const TreeView& tree, Device device) {
  using namespace detail;
  return map_leaves(Node(tree), [&](const Path&, const Node& leaf) -> Tree {
    const LeafContent content = leaf.content();
    if (const auto* dense = std::get_if<TensorView>(&content)) return copy_on(device, *dense);
    const auto* sparse = std::get_if<RowSparseView>(&content);
    if (sparse == nullptr) return absent;
    return RowSparse{copy_on(Device::cpu(), sparse->indices), copy_on(device, sparse->values),
                     sparse->num_rows};
  });
}

Tree cast(const TreeView& tree, DType dtype) {
  detail::Arguments("cast").float_dtype("dtype", dtype);
  const auto converted = [&](const TensorView& tensor) {
    return Tensor(tensor, is_float(detail::element_dtype(tensor.dtype())) ? dtype : tensor.dtype());
  };
  return map_leaves(Node(tree), [&](const Path&, const Node& leaf) -> Tree {
    const detail::LeafContent content = leaf.content();
    if (const auto* dense = std::get_if<TensorView>(&content)) return converted(*dense);
    if (const auto* sparse = std::get_if<RowSparseView>(&content)) {
      return RowSparse{Tensor(sparse->indices), converted(sparse->values), sparse->num_rows};
    }
    return absent;
  });
}

}  // namespace optx
