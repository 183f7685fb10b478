// The functions on whole trees that run on the engine.
#include <cmath>

#include "engine/record/stages.hpp"
#include "engine/record/sweep.hpp"
#include "optx/transformation.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "tensor/memory.hpp"

namespace optx {

using detail::Node;
using detail::OpenPlan;
using detail::Path;

namespace {

Tree recycled_copy(const TreeView& tree) {
  return map_leaves(Node(tree), [&](const Path&, const Node& leaf) -> Tree {
    const TreeView view = leaf.view_within(tree);
    if (leaf.kind() != TreeKind::tensor) return view.to_tree();
    Tensor copy =
        detail::recycled_tensor(view.tensor().dtype(), view.tensor().shape(), view.tensor().device());
    copy.ref().copy_from(view.tensor());
    return copy;
  });
}

void add_in_place(std::string_view function, std::string_view what, const TreeRef& target,
                  const TreeView& other, double factor) {
  OpenPlan plan(function, other, &target, nullptr, what);
  plan.updates().scale(factor);
  finish_in_place(plan.scope());
}

// The engine's result has f32 for half types and nothing for integers; this puts back what `original` had.
Tree with_dtypes_of(const TreeView& original, Tree result) {
  zip_leaves(Node(original), Node(result), [&](const Path&, const Node& from, const Node& to) {
    Tree& leaf = const_cast<Tree&>(*to.owned());
    const std::optional<detail::LeafType> type = detail::type_of(from.content());
    if (type && !is_float(type->dtype)) leaf = from.view_within(original).to_tree();
    if (type && size_of(type->dtype) == 2 && is_float(type->dtype)) leaf = cast(leaf, type->dtype);
  });
  return result;
}

}  // namespace

void apply_updates_in_place(const TreeRef& params, const TreeView& updates) {
  add_in_place("apply_updates", "update", params, updates, 1);
}

Tree apply_updates(const TreeView& params, const TreeView& updates) {
  return apply_updates(recycled_copy(params), updates);
}

Tree add(const TreeView& a, const TreeView& b, double factor) {
  detail::Arguments("add").finite("factor", factor);
  Tree sum = recycled_copy(a);
  add_in_place("add", "second operand", sum, b, factor);
  return sum;
}

Tree scale(const TreeView& tree, double factor) {
  detail::Arguments("scale").finite("factor", factor);
  OpenPlan plan("scale", tree, nullptr);
  plan.updates().scale(factor);
  return with_dtypes_of(tree, into_tree(plan.scope(), true));
}

Tree to_dense(const TreeView& tree) {
  OpenPlan plan("to_dense", tree, nullptr);
  return with_dtypes_of(tree, into_tree(plan.scope(), false));
}

double dot(const TreeView& a, const TreeView& b) {
  OpenPlan plan("dot", b, &a, nullptr, "second operand");
  return static_cast<double>(plan.updates().sums({products_of(the_update, parameters)})[0]);
}

double norm(const TreeView& tree) { return OpenPlan("norm", tree, nullptr).updates().norm(); }

double sum(const TreeView& tree) {
  return static_cast<double>(OpenPlan("sum", tree, nullptr).updates().sums({values_of(the_update)})[0]);
}

Tree random_like(const Noise& noise, const TreeView& tree) {
  OpenPlan plan("random_like", tree, nullptr);
  plan.updates().set_to_zero();
  map_rule(plan.updates(), detail::LoadRule{}, noise);
  Tree drawn = into_tree(plan.scope(), false);
  return with_dtypes_of(detail::hide_leaves(tree,
                                            [](const Path&, const Node& leaf) {
                                              const std::optional<detail::LeafType> type =
                                                  detail::type_of(leaf.content());
                                              return type && is_float(type->dtype);
                                            }),
                        std::move(drawn));
}

Tree random_like(std::int64_t key, const TreeView& tree) { return random_like(Noise{.key = key}, tree); }

}  // namespace optx
