// Comparing and printing trees.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <ostream>

#include "optx/tree_math.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"

namespace optx {
namespace {

using detail::Node;
using TensorTest = detail::FunctionRef<bool(const TensorView&, const TensorView&)>;

constexpr std::size_t kComparedAtOnce = 256;
constexpr std::size_t kPrintedValues = 8;

bool has_numbers(const TensorView& tensor) {
  return detail::is_numeric(detail::element_dtype(tensor.dtype()));
}

bool same_bytes(const TensorView& a, const TensorView& b) {
  char left[kComparedAtOnce * 8];
  char right[kComparedAtOnce * 8];
  for (std::size_t first = 0; first < a.size(); first += kComparedAtOnce) {
    const std::size_t count = std::min(kComparedAtOnce, a.size() - first);
    detail::gather(a, first, count, left);
    detail::gather(b, first, count, right);
    if (std::memcmp(left, right, count * size_of(a.dtype())) != 0) return false;
  }
  return true;
}

template <class Test>
bool all_values(const TensorView& a, const TensorView& b, Test test) {
  double left[kComparedAtOnce];
  double right[kComparedAtOnce];
  for (std::size_t first = 0; first < a.size(); first += kComparedAtOnce) {
    const std::size_t count = std::min(kComparedAtOnce, a.size() - first);
    detail::gather_doubles(a, first, count, left);
    detail::gather_doubles(b, first, count, right);
    if (!std::equal(left, left + count, right, test)) return false;
  }
  return true;
}

bool equal_tensors(const TensorView& a, const TensorView& b) {
  if (a.dtype() != b.dtype()) return false;
  if (!is_float(detail::element_dtype(a.dtype()))) return same_bytes(a, b);
  return all_values(a, b, [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

bool all_tensors(std::string_view function, const TreeView& a, const TreeView& b, TensorTest test) {
  detail::require_cpu(function, a);
  detail::require_cpu(function, b);
  const auto passes = [&](const TensorView& x, const TensorView& y) {
    return x.shape() == y.shape() && test(x, y);
  };
  bool all = true;
  const auto difference =
      zip_leaves(Node(a), Node(b), [&](const detail::Path&, const Node& x, const Node& y) {
        const detail::LeafContent left = x.content();
        const detail::LeafContent right = y.content();
        all = all && left.index() == right.index();
        if (!all) return;
        if (const auto* dense = std::get_if<TensorView>(&left))
          all = passes(*dense, std::get<TensorView>(right));
        if (const auto* sparse = std::get_if<RowSparseView>(&left)) {
          const auto& other = std::get<RowSparseView>(right);
          all = sparse->num_rows == other.num_rows &&
                sparse->indices.to_vector() == other.indices.to_vector() &&
                passes(sparse->values, other.values);
        }
      });
  return all && !difference;
}

std::string text_of(const TensorView& tensor) {
  std::string text = fmt::format("{}{}", to_string(tensor.dtype()), to_string(tensor.shape()));
  if (!tensor.device().is_cpu()) return text + " on " + to_string(tensor.device());
  if (!has_numbers(tensor)) return text;
  double values[kPrintedValues];
  const std::size_t count = std::min(kPrintedValues, tensor.size());
  detail::gather_doubles(tensor, 0, count, values);
  text += " {";
  for (std::size_t i = 0; i < count; ++i) {
    text += fmt::format("{}{:.{}g}", i == 0 ? "" : ", ", values[i],
                        is_float(detail::element_dtype(tensor.dtype())) ? 6 : 17);
  }
  return text + (count < tensor.size() ? ", ...}" : "}");
}

void print(std::ostream& stream, const Node& node, const detail::Path& path = {}) {
  if (node.is_leaf()) {
    const detail::LeafContent content = node.content();
    if (const auto* dense = std::get_if<TensorView>(&content)) {
      stream << text_of(*dense);
    } else if (const auto* sparse = std::get_if<RowSparseView>(&content)) {
      stream << fmt::format("rows {} of {}: {}", text_of(sparse->indices), sparse->num_rows,
                            text_of(sparse->values));
    } else {
      stream << "absent";
    }
    return;
  }
  const bool is_list = node.container() == TreeKind::list;
  stream << (is_list ? '[' : '{');
  const char* separator = "";
  for (Node::Cursor child(node); child; child.next()) {
    stream << std::exchange(separator, ", ");
    if (!is_list) stream << child.key().name << ": ";
    print(stream, child.node(), path.child(child.key()));
  }
  stream << (is_list ? ']' : '}');
}

}  // namespace

bool operator==(const TreeView& a, const TreeView& b) {
  return all_tensors("==", a, b,
                     [](const TensorView& x, const TensorView& y) { return equal_tensors(x, y); });
}

bool allclose(const TreeView& a, const TreeView& b, double rtol, double atol) {
  detail::Arguments("allclose").non_negative("rtol", rtol).non_negative("atol", atol);
  return all_tensors("allclose", a, b, [&](const TensorView& x, const TensorView& y) {
    if (!has_numbers(x) || !has_numbers(y)) return equal_tensors(x, y);
    return all_values(x, y, [&](double left, double right) {
      return left == right ||
             (std::isfinite(right) && std::abs(left - right) <= atol + rtol * std::abs(right));
    });
  });
}

std::ostream& operator<<(std::ostream& stream, const TreeView& tree) {
  print(stream, Node(tree));
  return stream;
}

}  // namespace optx
