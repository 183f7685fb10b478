// Different transformations for different leaves. An inner transformation sees only its own: it holds state
// for no others, and its norms cover no others.
#pragma once

#include <concepts>
#include <string>
#include <vector>

#include "optx/chain.hpp"
#include "optx/per_leaf.hpp"

namespace optx {

/// The name of a group: a string, or an integer, which stands for its decimal digits.
struct Label {
  Label(std::string text) : name(std::move(text)) {}
  Label(const char* text) : name(text) {}
  template <std::integral Number>
  Label(Number number) : name(std::to_string(number)) {}

  std::string name;
};

/// A label, and the transformation for the leaves that have it.
struct Group {
  Label label;
  GradientTransformation transformation;
};

struct PartitionState {
  NamedStates inner_states{};
  LeafValues<Label> labels{};
  OPTX_STATE(PartitionState, inner_states, holds::scope(labels))
};

/// Gives each leaf to the transformation that has its label. A label that has none is an error at `init`; a
/// transformation may go unused.
///
///     multi_transform({{"body", adam(1e-4)}, {"head", sgd(0.1)}}, {{"encoder", "body"}, {"output", "head"}})
Transformation<PartitionState> multi_transform(const std::vector<optx::Group>& transforms,
                                               const PerLeaf<Label>& param_labels);

/// The other name of multi_transform.
Transformation<PartitionState> partition(const std::vector<optx::Group>& transforms,
                                         const PerLeaf<Label>& param_labels);

struct MaskedState {
  State inner_state{};
  LeafValues<bool> mask{};
  OPTX_STATE(MaskedState, inner_state, holds::scope(mask))
};

/// Runs `inner` on the selected leaves. The others pass unchanged to the next link; selective_transform
/// freezes them.
Transformation<MaskedState> masked(const GradientTransformation& inner, const Mask& mask);

/// Makes the updates of the selected leaves zero, wherever it stands in a chain.
Transformation<MaskedState> freeze(const Mask& mask);

/// Runs `inner` on the leaves that `freeze_mask` does not select, as the group "train". The others are the
/// group "freeze", which costs no state and no traffic.
Transformation<PartitionState> selective_transform(const GradientTransformation& inner,
                                                   const Mask& freeze_mask);

}  // namespace optx
