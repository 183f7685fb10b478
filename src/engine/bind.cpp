#include "engine/bind.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace optx::detail {
namespace {

/// Pairs the scope's leaves, in order, with entries that arrive in order.
template <class T>
class Matcher {
 public:
  Matcher(const Scope& scope, std::string_view name)
      : scope_(scope), name_(name), column_(scope.plan.arena.array<const T*>(scope.leaves.size())) {}

  /// The leaf that has this path, or null if the next one has another.
  Leaf* match(PathHash path, const T* entry) {
    // An absent gradient without parameters may stand for an integer leaf, which has no entry.
    while (next_ < column_.size() && leaf().path != path && leaf().shape == nullptr)
      column_[next_++] = nullptr;
    if (next_ == column_.size() || leaf().path != path) return nullptr;
    column_[next_] = entry;
    return scope_.leaves[next_++];
  }

  std::span<const T*> finish() {
    for (; next_ < column_.size(); column_[next_++] = nullptr) {
      if (leaf().shape != nullptr) refuse("nothing");
    }
    return column_;
  }

  [[noreturn]] void refuse(std::string_view found) const {
    fail(scope_.where(), "the state was made for other parameters: expected {} next in its {}, got {}",
         next_ < column_.size() ? scope_.plan.path_of(leaf()) : "nothing", name_, found);
  }

 private:
  const Leaf& leaf() const { return *scope_.leaves[next_]; }

  const Scope& scope_;
  std::string_view name_;
  std::span<const T*> column_;
  std::size_t next_ = 0;
};

template <class Check>
Column bind_checked(const Scope& scope, const Tree& tree, std::string_view name, Check check) {
  Matcher<TensorView> matcher(scope, name);
  for_each_leaf(Node(tree), [&](const Path& path, const Node& node) {
    scope.plan.route.pass(node.owned());
    const TensorView* tensor = node.owned_tensor();
    if (tensor == nullptr && node.kind() == TreeKind::absent) return;
    Leaf* leaf = tensor != nullptr ? matcher.match(path.hash, tensor) : nullptr;
    if (leaf == nullptr) matcher.refuse(path.quoted());
    check(*leaf, *tensor);
  });
  return matcher.finish();
}

[[noreturn]] void refuse_tensor(const Scope& scope, const Leaf& leaf, std::string_view name,
                                const Shape& wanted, const TensorView& got) {
  fail(scope.where(), "expected the state's {} at {} to be a float array of shape {}, got {}{}", name,
       scope.plan.path_of(leaf), to_string(wanted), to_string(got.dtype()), to_string(got.shape()));
}

}  // namespace

Column bind_any_shape(const Scope& scope, const Tree& tree, std::string_view name) {
  return bind_checked(scope, tree, name, [](const Leaf&, const TensorView&) {});
}

Column bind_mirror(const Scope& scope, const Tree& tree, std::string_view name) {
  return bind_checked(scope, tree, name, [&](Leaf& leaf, const TensorView& tensor) {
    if (leaf.shape == nullptr) {
      leaf.shape = scope.plan.arena.make(tensor.shape());
      leaf.dtype = tensor.dtype();
    }
    if (!is_float(tensor.dtype()) || tensor.shape() != *leaf.shape)
      refuse_tensor(scope, leaf, name, *leaf.shape, tensor);
  });
}

void expect_shapes(const Updates& updates, const Tree& tree, std::string_view name,
                   FunctionRef<Shape(const Shape&)> shape_of) {
  bind_checked(updates.scope(), tree, name, [&](const Leaf& leaf, const TensorView& tensor) {
    if (leaf.shape == nullptr) return;
    const Shape wanted = shape_of(*leaf.shape);
    if (tensor.shape() != wanted || tensor.dtype() > DType::boolean)
      refuse_tensor(updates.scope(), leaf, name, wanted, tensor);
  });
}

void require_params(const Scope& scope) {
  if (!scope.plan.has_params) fail(scope.where(), "needs params, and none were passed");
}

std::span<const void*> bind_values(const Scope& scope, const ResolvedLeaves* values) {
  if (values == nullptr)
    fail(scope.where(), "expected a state made by init, got one without its per-leaf options");
  Matcher<void> matcher(scope, "per-leaf options");
  for (const ResolvedLeaves::Entry& entry : values->entries) {
    if (matcher.match(entry.path, entry.value.get()) == nullptr) matcher.refuse("another leaf");
  }
  return matcher.finish();
}

}  // namespace optx::detail
