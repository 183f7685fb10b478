#include "engine/intake.hpp"

#include "engine/rows.hpp"
#include "support/fail.hpp"

namespace optx::detail {
namespace {

void require_fit(const Plan& plan, Leaf& leaf, DType dtype, const Shape& shape, std::string_view what) {
  if (!is_float(dtype))
    fail(plan.function, "expected a float {} at {}, got {}", what, plan.path_of(leaf), to_string(dtype));
  if (leaf.shape == nullptr) {
    leaf.shape = &shape;
    leaf.dtype = dtype;
  } else if (shape != *leaf.shape) {
    fail(plan.function, "expected the {} at {} to have shape {}, got {}", what, plan.path_of(leaf),
         to_string(*leaf.shape), to_string(shape));
  }
}

void set_dense_source(const Plan& plan, Leaf& leaf, const TensorView& gradient, std::string_view what) {
  require_fit(plan, leaf, gradient.dtype(), gradient.shape(), what);
  leaf.source = &gradient;
  if (gradient.layout() == WeightLayout::outputs_first) leaf.layout = WeightLayout::outputs_first;
}

bool has_float_leaf(const Node& node) {
  bool found = false;
  for_each_leaf(node, [&](const Path&, const Node& leaf) {
    const std::optional<LeafType> type = type_of(leaf.content());
    found = found || (type && is_float(type->dtype));
  });
  return found;
}

class Intake {
 public:
  Intake(Plan& plan, std::string_view what) : plan_(plan), what_(what) {}

  void without_params(const Node& grads) {
    for_each_leaf(grads, [&](const Path& path, const Node& gradient) {
      const std::size_t ordinal = ordinal_++;
      if (gradient.kind() == TreeKind::tensor && !is_float(std::get<TensorView>(gradient.content()).dtype()))
        return;
      take_gradient(plan_.leaves.emplace_back(Leaf{.path = path.hash, .ordinal = ordinal}), &gradient);
    });
  }

  // A null `grads` is absent throughout.
  void with_params(const Node& params, const Node* grads, const Path& path) {
    if (params.is_leaf()) return take_leaf(params, grads, path);
    if (grads != nullptr && grads->container() != params.container()) {
      if (grads->kind() != TreeKind::absent) refuse_kind(params, *grads, path);
      grads = nullptr;
    }
    if (grads == nullptr) {
      for (Node::Cursor child(params); child; child.next())
        with_params(child.node(), nullptr, path.child(child.key()));
      return;
    }
    Node::Cursor other(*grads);
    for (Node::Cursor child(params); child; child.next()) {
      const Key key = child.key();
      const Path below = path.child(key);
      if (other && other.key().name == key.name) {
        const Node gradient = other.node();
        with_params(child.node(), &gradient, below);
        other.next();
        continue;
      }
      if (other && other.key().name < key.name) break;
      // Only integer, bool and absent leaves need no gradient.
      if (has_float_leaf(child.node()) || (!child.node().is_leaf() && child.node().size() == 0)) {
        fail(plan_.function, "the {}s lack {}; pass optx::absent for a parameter that has none", what_,
             below.quoted());
      }
      with_params(child.node(), nullptr, below);
    }
    if (other) refuse_extra(params, other.key(), path);
  }

 private:
  void take_leaf(const Node& param, const Node* gradient, const Path& path) {
    const std::size_t ordinal = ordinal_++;
    plan_.route.pass(param.owned());
    const TensorView* tensor = param.owned_tensor();
    const Borrowed* watcher =
        param.borrowed() != nullptr && param.borrowed()->peek ? param.borrowed() : nullptr;
    if (tensor == nullptr) {
      const LeafContent content = watcher != nullptr ? watcher->peek() : param.content();
      if (std::holds_alternative<Absent>(content)) return;
      if (std::holds_alternative<RowSparseView>(content))
        fail(plan_.function, "expected a dense parameter at {}, got a row-sparse one", path.quoted());
      tensor = plan_.arena.make(std::get<TensorView>(content));
    }
    if (!is_float(tensor->dtype())) return;
    if (gradient != nullptr && !gradient->is_leaf()) refuse_kind(param, *gradient, path);
    take_gradient(plan_.leaves.emplace_back(Leaf{.path = path.hash,
                                                 .ordinal = ordinal,
                                                 .shape = &tensor->shape(),
                                                 .param = tensor,
                                                 .watcher = watcher,
                                                 .dtype = tensor->dtype(),
                                                 .layout = tensor->layout()}),
                  gradient);
  }

  void take_gradient(Leaf& leaf, const Node* gradient) {
    if (gradient == nullptr) {
      leaf.absent = true;
    } else if (const TensorView* owned = gradient->owned_tensor()) {
      plan_.route.pass(gradient->owned());
      set_dense_source(plan_, leaf, *owned, what_);
    } else {
      set_source(plan_, leaf, gradient->content(), what_);
    }
  }

  [[noreturn]] void refuse_kind(const Node& params, const Node& grads, const Path& path) const {
    fail(plan_.function, "expected the {}s to have a {} at {}, as the parameters do, got kind {}", what_,
         to_string(params.kind()), path.quoted(), to_string(grads.kind()));
  }

  [[noreturn]] void refuse_extra(const Node& params, const Key& key, const Path& path) const {
    std::string keys;
    std::size_t count = 0;
    for (Node::Cursor child(params); child && count++ < 8; child.next())
      keys += fmt::format("{}'{}'", count > 1 ? ", " : "", child.key().text());
    fail(plan_.function, "the {}s have {}, which the parameters lack; there they have {}{}", what_,
         path.child(key).quoted(), keys.empty() ? "nothing" : keys, count > 8 ? ", ..." : "");
  }

  Plan& plan_;
  std::string_view what_;
  std::size_t ordinal_ = 0;
};

}  // namespace

void set_source(Plan& plan, Leaf& leaf, const LeafContent& gradient, std::string_view what) {
  leaf.absent = std::holds_alternative<Absent>(gradient);
  leaf.zero = leaf.on_rows = leaf.source_is_rows = leaf.source_is_scratch = false;
  leaf.source = nullptr;
  if (const auto* dense = std::get_if<TensorView>(&gradient))
    set_dense_source(plan, leaf, *plan.arena.make(*dense), what);
  if (const auto* sparse = std::get_if<RowSparseView>(&gradient)) {
    const LeafType* type = plan.arena.make(type_of(gradient).value_or(LeafType{}));
    require_fit(plan, leaf, type->dtype, type->shape, "row-sparse gradient");
    if (sparse->values.layout() == WeightLayout::outputs_first) leaf.layout = WeightLayout::outputs_first;
    take_rows(plan, leaf, *sparse);
  }
}

void take_in(Plan& plan, const TreeView& grads, std::string_view what) {
  const Node root(grads);
  if (plan.has_params) {
    Intake(plan, what).with_params(Node(*plan.structure), &root, {});
  } else {
    Intake(plan, what).without_params(root);
  }
}

}  // namespace optx::detail
