#include "optx/transforms/per_leaf_scale.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "compose/definition.hpp"
#include "support/fail.hpp"
#include "tree/pattern_choice.hpp"

namespace optx {

using namespace detail;

namespace {

/// Refuses a layer all of whose leaves go to other layers. A pattern may be repeated, to skip a factor.
void require_own_leaves(const std::vector<Pattern>& layers, const TreeView& params) {
  const std::vector<LeafNames> all = names_below(Node(params));
  std::set<std::string_view> chosen;
  for (const LeafNames& leaf : all) {
    if (const std::optional<std::size_t> layer = choose_pattern(layers, leaf))
      chosen.insert(layers[*layer].text());
  }
  for (const Pattern& layer : layers) {
    if (chosen.contains(layer.text())) continue;
    for (const LeafNames& leaf : all) {
      const std::optional<std::size_t> other = choose_pattern(layers, leaf);
      if (!other || !matches_leaf(layer, leaf)) continue;
      fail("layerwise_decay", "the layer '{}' gets no leaf: '{}' takes {} first; narrow that pattern",
           layer.text(), layers[*other].text(), quoted_path(leaf.front()));
    }
  }
}

Transformation<ScalePerLeafState> scale_leaves(const std::string& function, const PerLeaf<double>& factors,
                                               bool may_be_rates) {
  using S = ScalePerLeafState;
  const auto factors_in = [](const Updates& updates, const S& state) {
    return [values = bind_values(scope_of(updates), state.factors.resolved.get())](std::size_t i) {
      return values[i] != nullptr ? *static_cast<const double*>(values[i]) : 1;
    };
  };
  return Builder<S>(function)
      .effect(Effect::trims)
      .has_unknown_factor(may_be_rates)
      .init([=](const TreeView& params) {
        S state{factors.resolve(params, function)};
        for_each_value(params, state.factors, [&](const Path& path, const TensorView&, double factor) {
          if (!std::isfinite(factor))
            fail(function, "expected a finite factor for {}, got {}", path.quoted(), factor);
        });
        return state;
      })
      .check(
          [](Updates& updates, S& state) { check_values(scope_of(updates), state.factors.resolved.get()); })
      .notes([=](Updates& updates, S& state, NoteVisitor note) {
        const auto factor_of = factors_in(updates, state);
        const std::span<Leaf* const> leaves = scope_of(updates).leaves;
        for (std::size_t i = 0; i < leaves.size(); ++i)
          note(InnerUpdates(updates, leaves.subspan(i, 1)),
               {fmt::format("{}({:.6g})", function, factor_of(i))});
      })
      .update([=](Updates& updates, S& state) { scale_each(updates, factors_in(updates, state)); });
}

}  // namespace

Transformation<ScalePerLeafState> scale_per_leaf(const PerLeaf<double>& factors) {
  return scale_leaves("scale_per_leaf", factors, true);
}

Transformation<ScalePerLeafState> layerwise_decay(const std::vector<std::string>& layers, double decay) {
  Arguments("layerwise_decay").fraction("decay", decay);
  std::vector<PerLeaf<double>::Case> cases;
  cases.reserve(layers.size() + 1);
  for (const std::string& layer : layers)
    cases.push_back({layer, std::pow(decay, static_cast<double>(layers.size() - cases.size()))});
  cases.push_back({"", 1.0});
  const PerLeaf<double> factors = PerLeaf<double>::patterns(cases);
  std::vector<Pattern> patterns;
  patterns.reserve(layers.size());
  for (const std::string& layer : layers) patterns.emplace_back(layer, "layerwise_decay", "layers");
  const auto checked = [=](const TreeView& params) {
    require_own_leaves(patterns, params);
    return PerLeaf<double>(factors);
  };
  return scale_leaves("layerwise_decay", checked, false);
}

}  // namespace optx
