// A factor for each leaf. After an optimizer in a chain, it gives each leaf a rate of its own.
#pragma once

#include <string>
#include <vector>

#include "optx/per_leaf.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct ScalePerLeafState {
  LeafValues<double> factors{};
  OPTX_STATE(ScalePerLeafState)
};

/// u = factor g.
Transformation<ScalePerLeafState> scale_per_leaf(const PerLeaf<double>& factors);

/// Layer-wise rate decay (Howard and Ruder 2018, arXiv:1801.06146). `layers` are patterns, from the input to
/// the output. A leaf that first matches layer i of n is scaled by decay^(n - i); one that matches none, such
/// as the head, keeps its full rate. "blocks.10" wins over an earlier "blocks.1". A layer that gets no leaf
/// is an error at `init`.
Transformation<ScalePerLeafState> layerwise_decay(const std::vector<std::string>& layers, double decay);

}  // namespace optx
