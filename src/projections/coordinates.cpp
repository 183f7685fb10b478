#include "projections/coordinates.hpp"

#include <algorithm>
#include <cmath>

#include "support/fail.hpp"
#include "tree/elements.hpp"
#include "tree/node.hpp"

namespace optx::detail {
namespace {

bool is_float_leaf(const Node& leaf) {
  const std::optional<LeafType> type = type_of(leaf.content());
  return type && is_float(type->dtype);
}

}  // namespace

Coordinates::Coordinates(std::string_view function, const TreeRef& tree,
                         std::initializer_list<Companion> companions)
    : function_(function) {
  for_each_leaf(Node(tree), [&](const Path& path, const Node& leaf) {
    if (!is_float_leaf(leaf)) return;
    if (leaf.kind() != TreeKind::tensor)
      fail(function, "expected a dense leaf at {}, got a row-sparse one", path.quoted());
    parts_.push_back({path.quoted(), std::get<TensorView>(leaf.content())});
    size_ += parts_.back().x.size();
  });
  for (const Companion& companion : companions) add_companion(tree, companion);
}

void Coordinates::add_companion(const TreeView& tree, const Companion& companion) {
  const auto add = [&](Part& part, const LeafContent& content) {
    const auto* given = std::get_if<TensorView>(&content);
    const bool numeric = given != nullptr && is_numeric(given->dtype());
    if (numeric && companion.may_be_number && given->shape().rank() == 0) {
      part.companions.emplace_back(given->data(), given->dtype(), Shape{part.x.size()}, Strides{});
    } else if (numeric && given->shape() == part.x.shape()) {
      part.companions.push_back(*given);
    } else {
      fail(function_, "expected {} to have numbers of shape {} at {}, got {}", companion.name,
           to_string(part.x.shape()), part.path,
           given != nullptr ? std::string(to_string(given->dtype())) + to_string(given->shape())
                            : "no dense leaf");
    }
  };
  const Node root(companion.tree);
  if (companion.may_be_number && root.is_leaf()) {
    for (Part& part : parts_) add(part, root.content());
    return;
  }
  auto part = parts_.begin();
  const auto difference = zip_leaves(Node(tree), root, [&](const Path&, const Node& own, const Node& other) {
    if (is_float_leaf(own)) add(*part++, other.content());
  });
  if (difference) fail(function_, "{} {}", companion.name, *difference);
}

void Coordinates::walk(const Part& part, bool writes, FunctionRef<double(const Values&)> visit) {
  constexpr std::size_t kRun = 256;
  double x[kRun];
  double others[2][kRun] = {};
  double converted[kRun];
  for (std::size_t start = 0; start < part.x.size(); start += kRun) {
    const std::size_t count = std::min(kRun, part.x.size() - start);
    gather_doubles(part.x, start, count, x);
    for (std::size_t i = 0; i < part.companions.size(); ++i)
      gather_doubles(part.companions[i], start, count, others[i]);
    for (std::size_t i = 0; i < count; ++i) x[i] = visit({x[i], others[0][i], others[1][i]});
    if (!writes) continue;
    convert(x, DType::f64, converted, part.x.dtype(), count);
    scatter(part.x, start, count, converted);
  }
}

void Coordinates::require(std::string_view expected, FunctionRef<bool(const Values&)> holds) const {
  for (const Part& part : parts_) {
    walk(part, false, [&](const Values& values) {
      if (holds(values)) return values.x;
      std::string got = fmt::format("{}", values.x);
      if (!part.companions.empty()) got += fmt::format(" beside {}", values.first);
      if (part.companions.size() > 1) got += fmt::format(" and {}", values.second);
      fail(function_, "expected {} at {}, got {}", expected, part.path, got);
    });
  }
}

void Coordinates::require_finite() const {
  require("finite values",
          [](const Values& values) { return std::isfinite(values.x) && std::isfinite(values.first); });
}

void Coordinates::read(FunctionRef<void(const Values&)> visit) const {
  for (const Part& part : parts_) {
    walk(part, false, [&](const Values& values) {
      visit(values);
      return values.x;
    });
  }
}

void Coordinates::rewrite(FunctionRef<double(const Values&)> replace) const {
  for (const Part& part : parts_) walk(part, true, replace);
}

}  // namespace optx::detail
