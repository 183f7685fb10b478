// Wrappers for embedding tables and their row-sparse gradients.
#pragma once

#include "optx/per_leaf.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/clipping.hpp"

namespace optx {

struct LazyRowsState {
  State inner_state{};
  OPTX_STATE(LazyRowsState, inner_state)
};

/// Makes `inner` touch only the rows that a row-sparse gradient names, in the parameters and in its state, as
/// if the leaf had no others: their moments do not decay, and norms do not cover them. Counts still advance
/// for all. Dense gradients are handled as always. A transformation that needs all the rows, such as
/// adafactor or multi_steps, is refused at `init`; put multi_steps outside.
Transformation<LazyRowsState> lazy_rows(const GradientTransformation& inner);

struct ClipVariablesState {
  State inner_state{};
  LeafValues<Axes> axes{};
  OPTX_STATE(ClipVariablesState, inner_state)
};

/// Bounds parameters after `inner` has updated them, as TensorFlow 1's VariableClippingOptimizer does. With w
/// the updated value and n its L2 norm over the leaf's `axes`:
///
///     w = w max_norm / max(n, max_norm)
///
/// The axes are those summed over: {1} bounds each row of a matrix, and none bounds each value. A leaf that
/// `axes` leaves out, or whose gradient is absent, is not clipped. With a row-sparse gradient only the named
/// rows are, unless axis 0 is listed. Needs `params`.
///
///     clip_variables(adam(1e-3), {{"embedding", Axes{1}}}, 2.0)
Transformation<ClipVariablesState> clip_variables(const GradientTransformation& inner,
                                                  const PerLeaf<Axes>& axes, double max_norm);

}  // namespace optx
