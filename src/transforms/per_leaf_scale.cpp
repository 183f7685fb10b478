#include "optx/transforms/per_leaf_scale.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/definition.hpp"
#include "support/fail.hpp"
#include "tree/pattern_choice.hpp"

namespace optx {

using namespace detail;

namespace {

/// Refuses a layer all of whose leaves go to other layers. A pattern may be repeated, to skip a factor.
void require_own_leaves(const std::vector<Pattern>& layers, const TreeView& params) {
  const std::vector<std::string> all = paths(params);
  std::set<std::string_view> chosen;
  for (const std::string& path : all) {
    if (const std::optional<std::size_t> layer = choose_pattern(layers, path))
      chosen.insert(layers[*layer].text());
  }
  for (const Pattern& layer : layers) {
    if (chosen.contains(layer.text())) continue;
    for (const std::string& path : all) {
      const std::optional<std::size_t> other = choose_pattern(layers, path);
      if (!other || !layer.found_in(path)) continue;
      fail("layerwise_decay", "the layer '{}' gets no leaf: '{}' takes {} first; narrow that pattern",
           layer.text(), layers[*other].text(), quoted_path(path));
    }
  }
}

Transformation<ScalePerLeafState> scale_each(const std::string& function, const PerLeaf<double>& factors) {
  using S = ScalePerLeafState;
  const auto for_each_factor = [](Updates& updates, const S& state, auto visit) {
    const std::span<const void*> values = bind_values(updates.scope(), state.factors.resolved.get());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != nullptr) visit(OneLeaf(updates, i), *static_cast<const double*>(values[i]));
    }
  };
  return Stage<S>(function)
      .effect(Effect::trims)
      .init([=](const TreeView& params) {
        S state{factors.resolve(params, function)};
        for_each_value(params, state.factors, [&](const Path& path, const TensorView&, double factor) {
          if (!std::isfinite(factor))
            fail(function, "expected a finite factor for {}, got {}", path.quoted(), factor);
        });
        return state;
      })
      .check([](Updates& updates, S& state) { bind_values(updates.scope(), state.factors.resolved.get()); })
      .notes([=](Updates& updates, S& state, NoteVisitor note) {
        for_each_factor(updates, state, [&](OneLeaf&& leaf, double factor) {
          note(leaf, {fmt::format("{}({:.6g})", function, factor)});
        });
      })
      .update([=](Updates& updates, S& state) {
        for_each_factor(updates, state, [](OneLeaf&& leaf, double factor) { leaf.scale(factor); });
      });
}

}  // namespace

Transformation<ScalePerLeafState> scale_per_leaf(const PerLeaf<double>& factors) {
  return scale_each("scale_per_leaf", factors);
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
  return scale_each("layerwise_decay", [=](const TreeView& params) {
    require_own_leaves(patterns, params);
    return PerLeaf<double>(factors);
  });
}

}  // namespace optx
