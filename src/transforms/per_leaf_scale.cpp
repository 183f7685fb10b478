#include "optx/transforms/per_leaf_scale.hpp"

#include <cmath>

#include "engine/definition.hpp"
#include "support/fail.hpp"

namespace optx {

using namespace detail;

namespace {

Transformation<ScalePerLeafState> scale_each(const std::string& function, const PerLeaf<double>& factors) {
  using S = ScalePerLeafState;
  const auto for_each_factor = [](Updates& updates, const S& state, auto visit) {
    const std::span<const void*> values = bind_values(updates.scope(), state.factors.resolved.get());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != nullptr) visit(OneLeaf(updates, i), *static_cast<const double*>(values[i]));
    }
  };
  return Stage<S>(function)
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
  return scale_each("layerwise_decay", PerLeaf<double>::patterns(cases));
}

}  // namespace optx
