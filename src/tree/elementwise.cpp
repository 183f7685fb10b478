// The functions of tree_math.hpp that read values one at a time.
#include <cmath>
#include <limits>

#include "optx/tree_math.hpp"
#include "support/fail.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"

namespace optx {

using namespace detail;

namespace {

constexpr std::size_t kCombinedAtOnce = 512;

/// Refuses what arithmetic cannot take as it lies. Null for a leaf that it passes over.
const TensorView* float_leaf(std::string_view function, const Path& path, const LeafContent& content) {
  const auto* tensor = std::get_if<TensorView>(&content);
  if (tensor != nullptr && is_quantized(tensor->dtype()))
    fail(function, "expected floats at {}, got {}; cast it first", path.quoted(), to_string(tensor->dtype()));
  return tensor != nullptr && is_float(tensor->dtype()) ? tensor : nullptr;
}

/// `tree`, or a dense copy if it has a row-sparse leaf.
TreeView as_dense(const TreeView& tree) {
  bool is_sparse = false;
  for_each_leaf(Node(tree),
                [&](const Path&, const Node& leaf) { is_sparse |= leaf.kind() == TreeKind::row_sparse; });
  return is_sparse ? TreeView(to_dense(tree)) : tree;
}

/// A copy of `a` in which `change(leaf of the copy, leaf of b)` has had each pair of float leaves.
Tree change_pairs(std::string_view function, const TreeView& a, const TreeView& b,
                  FunctionRef<void(const TensorView&, const TensorView&)> change) {
  require_cpu(function, a);
  require_cpu(function, b);
  Tree result = as_dense(a).to_tree();
  const TreeView other = as_dense(b);
  const auto difference =
      zip_leaves(Node(result), Node(other), [&](const Path& path, const Node& own, const Node& given) {
        const LeafContent first = own.content();
        const LeafContent second = given.content();
        const TensorView* target = float_leaf(function, path, first);
        if (target == nullptr) return;
        const TensorView* source = float_leaf(function, path, second);
        if (source == nullptr || source->shape() != target->shape()) {
          fail(function, "expected floats of shape {} at {} of the second operand, got {}",
               to_string(target->shape()), path.quoted(),
               source == nullptr ? "none" : to_string(source->shape()));
        }
        change(*target, *source);
      });
  if (difference) fail(function, "the second operand {}", *difference);
  return result;
}

template <class Combine>
Tree combine(std::string_view function, const TreeView& a, const TreeView& b, Combine values) {
  return change_pairs(function, a, b, [&](const TensorView& target, const TensorView& source) {
    double x[kCombinedAtOnce];
    double y[kCombinedAtOnce];
    for (std::size_t first = 0; first < target.size(); first += kCombinedAtOnce) {
      const std::size_t count = std::min(kCombinedAtOnce, target.size() - first);
      gather_doubles(target, first, count, x);
      gather_doubles(source, first, count, y);
      std::transform(x, x + count, y, x, values);
      convert(x, DType::f64, static_cast<char*>(writable(target).data()) + first * size_of(target.dtype()),
              target.dtype(), count);
    }
  });
}

/// The largest of sign * value, times sign.
double extreme(std::string_view function, const TreeView& tree, double sign) {
  require_cpu(function, tree);
  double largest = -std::numeric_limits<double>::infinity();
  const TreeView dense = as_dense(tree);
  for_each_leaf(Node(dense), [&](const Path& path, const Node& leaf) {
    const LeafContent content = leaf.content();
    const TensorView* tensor = float_leaf(function, path, content);
    double values[kCombinedAtOnce];
    for (std::size_t first = 0; tensor != nullptr && first < tensor->size(); first += kCombinedAtOnce) {
      const std::size_t count = std::min(kCombinedAtOnce, tensor->size() - first);
      gather_doubles(*tensor, first, count, values);
      for (const double value : std::span(values, count)) {
        if (sign * value > largest || std::isnan(value)) largest = sign * value;
      }
    }
  });
  return sign * largest;
}

}  // namespace

Tree mul(const TreeView& a, const TreeView& b) { return combine("mul", a, b, std::multiplies()); }
Tree div(const TreeView& a, const TreeView& b) { return combine("div", a, b, std::divides()); }

double max(const TreeView& tree) { return extreme("max", tree, 1); }
double min(const TreeView& tree) { return extreme("min", tree, -1); }

std::size_t size(const TreeView& tree) {
  std::size_t total = 0;
  for_each_leaf(Node(tree), [&](const Path&, const Node& leaf) {
    if (const std::optional<LeafType> type = type_of(leaf.content())) total += type->shape.count();
  });
  return total;
}

Tree where(bool condition, const TreeView& a, const TreeView& b) {
  const auto difference =
      zip_leaves(Node(a), Node(b), [](const Path& path, const Node& first, const Node& second) {
        const std::optional<LeafType> x = type_of(first.content());
        const std::optional<LeafType> y = type_of(second.content());
        if (x && y && x->shape != y->shape) {
          fail("where", "expected shape {} at {} of the second tree, got {}", to_string(x->shape),
               path.quoted(), to_string(y->shape));
        }
      });
  if (difference) fail("where", "the second tree {}", *difference);
  return (condition ? a : b).to_tree();
}

}  // namespace optx
