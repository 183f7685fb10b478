#include "optx/transforms/muon.hpp"

#include <algorithm>
#include <cmath>

#include "compose/definition.hpp"
#include "compose/own_steps.hpp"
#include "linalg/products.hpp"
#include "stages/moments.hpp"
#include "transforms/matrix_stack.hpp"
#include "transforms/muon_rules.hpp"
#include "transforms/newton_schulz.hpp"

namespace optx {

using namespace detail;

namespace {

template <class T>
void orthogonalize_leaf(const WholeLeaf<T>& leaf, MatrixAxes axes, const NewtonSchulz& iteration,
                        bool adaptive) {
  if (leaf.shape.count() == 0) return;
  // As in optax, a plain matrix is read as it lies, whichever axis an option gives its inputs.
  if (leaf.shape.rank() == 2 && !axes.transposed) axes = {AxisSet(1), AxisSet(2)};
  const MatrixStack<T> stack(leaf, axes);
  const Matrix<T> x = stack.matrix();
  T* const scratch = leaf.temporary(iteration.scratch_for(x.rows, x.columns));
  WiderThan<T> alignment = 0;
  for (std::size_t i = 0; i < stack.size(); ++i) {
    stack.load(i);
    iteration.orthogonalize(x, scratch, leaf.threads);
    if (adaptive) alignment += stack.dot_with_input(i);
    stack.store(i);
  }
  if (adaptive) scale_values(leaf.out, leaf.shape.count(), alignment, leaf.out);
}

}  // namespace

Transformation<MuonState> scale_by_muon(const ScaleByMuonOptions& options) {
  const Arguments arguments("scale_by_muon");
  arguments.decay("beta", options.beta).float_dtype("mu_dtype", options.mu_dtype);
  // Shared, since the leaves are finished later, when a wrapper may have dropped this transformation.
  const auto iteration = std::make_shared<const NewtonSchulz>(arguments, options);
  const MatrixReader reader{"scale_by_muon", options.weight_dimension_numbers};
  return Builder<MuonState>("scale_by_muon")
      .uses_blas()
      .init([reader, dtype = options.mu_dtype](const TreeView& params) {
        return MuonState{.mu = average_like(params, Average::any_sign, 0, dtype),
                         .dimension_numbers = reader.resolve(params)};
      })
      .check([=](Updates& updates, MuonState& state) { reader.read(updates, state.dimension_numbers); })
      .update([=](Updates& updates, MuonState& state) {
        const auto rule_at = [&](std::int64_t t) {
          const MeanWeights mean = mean_weights(options.beta, t, options.nesterov);
          return CorrectedMeanRule{
              .decay = options.beta, .mu_weight = mean.mu, .gradient_weight = mean.gradient};
        };
        OwnSteps::take(updates, state.ledger, ++state.count).map(rule_at, state.mu);
        const auto orthogonalize = [axes = reader.read(updates, state.dimension_numbers), iteration,
                                    adaptive = options.adaptive]<class T>(const WholeLeaf<T>& leaf) {
          orthogonalize_leaf(leaf, axes[leaf.index], *iteration, adaptive);
        };
        transform_leaves(updates, {}, orthogonalize, kValuesPerProductThread);
      });
}

Transformation<ScaleByShapeState> scale_by_shape(const ScaleByShapeOptions& options) {
  Arguments("scale_by_shape").non_negative("consistent_rms", options.consistent_rms.value_or(0));
  const MatrixReader reader{"scale_by_shape", options.weight_dimension_numbers};
  return Builder<ScaleByShapeState>("scale_by_shape")
      .effect(Effect::scales)
      .init([=](const TreeView& params) { return ScaleByShapeState{reader.resolve(params)}; })
      .check(
          [=](Updates& updates, ScaleByShapeState& state) { reader.read(updates, state.dimension_numbers); })
      .update([reader, rms = options.consistent_rms](Updates& updates, ScaleByShapeState& state) {
        const ByLeaf<MatrixAxes> axes = reader.read(updates, state.dimension_numbers);
        scale_each(updates, [&](std::size_t i) {
          const Leaf& leaf = *updates.scope().leaves[i];
          if (leaf.is_absent() || leaf.count == 0) return 1.0;
          const auto fan_in = static_cast<double>(extent_of(*leaf.shape, axes[leaf.index].inputs));
          const auto fan_out = static_cast<double>(extent_of(*leaf.shape, axes[leaf.index].outputs));
          return rms ? *rms * std::sqrt(std::max(fan_in, fan_out))
                     : std::sqrt(std::max(1.0, fan_out / fan_in));
        });
      });
}

}  // namespace optx
