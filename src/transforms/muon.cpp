#include "optx/transforms/muon.hpp"

#include <algorithm>
#include <cmath>

#include "engine/record/definition.hpp"
#include "support/fail.hpp"
#include "transforms/axes.hpp"
#include "transforms/common.hpp"
#include "transforms/moments.hpp"
#include "transforms/muon_rules.hpp"
#include "transforms/newton_schulz.hpp"
#include "transforms/own_steps.hpp"

namespace optx {

using namespace detail;

namespace {

using Coefficients = std::vector<std::array<double, 3>>;
using Numbers = std::optional<PerLeaf<MuonDimensionNumbers>>;

struct MatrixAxes {
  AxisSet inputs;
  AxisSet outputs;
  /// They come from a leaf whose outputs are first, and not from an option.
  bool transposed = false;
};

std::size_t extent_of(const Shape& shape, AxisSet axes) {
  std::size_t extent = 1;
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) extent *= axes[axis] ? shape[axis] : 1;
  return extent;
}

/// Finds and checks each leaf's dimension numbers for one stage.
struct MatrixReader {
  const char* function;
  Numbers given;

  MatrixAxes axes_of(const Shape& shape, const MuonDimensionNumbers* numbers,
                     FunctionRef<std::string()> leaf) const {
    if (numbers == nullptr) fail(function, "weight_dimension_numbers gives no value for {}", leaf());
    if (given ? shape.rank() < 2 : shape.rank() != 2) {
      fail(function, "expected {} to have rank {}, got shape {}", leaf(),
           given ? "2 or more" : "2, or weight_dimension_numbers", to_string(shape));
    }
    const MatrixAxes axes{checked_axes(numbers->reduction_axis, shape, function, leaf),
                          checked_axes(numbers->output_axis, shape, function, leaf)};
    if ((axes.inputs & axes.outputs).any() || axes.inputs.none() || axes.outputs.none()) {
      fail(function,
           "expected reduction_axis and output_axis to name different axes of {}, at least one each", leaf());
    }
    return axes;
  }

  LeafValues<MuonDimensionNumbers> resolve(const TreeView& params) const {
    const std::string what = fmt::format("{}: weight_dimension_numbers", function);
    LeafValues<MuonDimensionNumbers> values = given.value_or(MuonDimensionNumbers{}).resolve(params, what);
    for_each_value(params, values,
                   [&](const Path& path, const TensorView& param, const MuonDimensionNumbers& numbers) {
                     axes_of(param.shape(), &numbers, [&] { return path.quoted(); });
                   });
    return values;
  }

  /// Those of an absent leaf are empty.
  ByLeaf<MatrixAxes> read(const Updates& updates, const LeafValues<MuonDimensionNumbers>& values) const {
    const Scope& scope = updates.scope();
    const std::span<const void*> numbers = bind_values(scope, values.resolved.get());
    return {scope, [&](std::size_t i) -> MatrixAxes {
              const Leaf& leaf = *scope.leaves[i];
              if (leaf.is_absent()) return {};
              const MatrixAxes axes =
                  axes_of(*leaf.shape, static_cast<const MuonDimensionNumbers*>(numbers[i]),
                          [&] { return scope.plan.path_of(leaf); });
              return !given && leaf.layout == WeightLayout::outputs_first
                         ? MatrixAxes{axes.outputs, axes.inputs, true}
                         : axes;
            }};
  }
};

/// The position in the leaf of each combination of indices on `axes`.
template <class T>
std::span<const std::size_t> offsets_of(const WholeLeaf<T>& leaf, AxisSet axes) {
  auto* const offsets = leaf.template temporary<std::size_t>(extent_of(leaf.shape, axes));
  offsets[0] = 0;
  std::size_t count = 1;
  for (std::size_t axis = leaf.shape.rank(), stride = 1; axis-- > 0; stride *= leaf.shape[axis]) {
    if (!axes[axis]) continue;
    for (std::size_t i = count; i < count * leaf.shape[axis]; ++i) offsets[i] = offsets[i - count] + stride;
    count *= leaf.shape[axis];
  }
  return {offsets, count};
}

template <class T>
void orthogonalize_leaf(const WholeLeaf<T>& leaf, MatrixAxes axes, const NewtonSchulz& settings,
                        bool adaptive) {
  if (leaf.shape.count() == 0) return;
  // As in optax, a plain matrix is read as it lies, whichever axis an option gives its inputs.
  if (leaf.shape.rank() == 2 && !axes.transposed) axes = {AxisSet(1), AxisSet(2)};
  std::span<const std::size_t> rows = offsets_of(leaf, axes.inputs);
  std::span<const std::size_t> columns = offsets_of(leaf, axes.outputs);
  if (rows.size() > columns.size()) std::swap(rows, columns);
  const MatrixSpan<T> x{leaf.temporary(rows.size() * columns.size()), rows.size(), columns.size()};
  T* const scratch = leaf.temporary(newton_schulz_scratch(x.rows, x.columns));

  WiderThan<T> alignment = 0;
  for (const std::size_t start : offsets_of(leaf, ~(axes.inputs | axes.outputs))) {
    const auto for_each_entry = [&](auto visit) {
      T* entry = x.data;
      for (const std::size_t row : rows) {
        for (const std::size_t column : columns) visit(*entry++, start + row + column);
      }
    };
    for_each_entry([&](T& entry, std::size_t i) { entry = leaf.in[i]; });
    orthogonalize(x, settings, scratch);
    for_each_entry([&](T entry, std::size_t i) {
      alignment += static_cast<WiderThan<T>>(leaf.in[i]) * entry;
      leaf.out[i] = entry;
    });
  }
  for (std::size_t i = 0; adaptive && i < leaf.shape.count(); ++i)
    leaf.out[i] = static_cast<T>(leaf.out[i] * alignment);
}

NewtonSchulzCoefficients checked_coefficients(const Arguments& arguments, const ScaleByMuonOptions& options) {
  NewtonSchulzCoefficients given = options.ns_coeffs;
  if (!given.preset.empty()) {
    const bool standard = choice_of(arguments, "ns_coeffs", given.preset, {"standard", "dion"}) == 0;
    given = standard ? ScaleByMuonOptions().ns_coeffs
                     : Coefficients{{4.0848, -6.8946, 2.9270},
                                    {3.9505, -6.3029, 2.6377},
                                    {3.7418, -5.5913, 2.3037},
                                    {2.8769, -3.1427, 1.2046},
                                    {2.8366, -3.0525, 1.2012}};
  }
  if (given.rows.empty() || given.rows.size() > static_cast<std::size_t>(options.ns_steps))
    arguments.refuse("ns_coeffs", fmt::format("1 to {} rows (ns_steps)", options.ns_steps),
                     std::to_string(given.rows.size()));
  for (const auto& row : given.rows) {
    for (const double value : row) arguments.finite("ns_coeffs", value);
  }
  return given;
}

}  // namespace

Transformation<MuonState> scale_by_muon(const ScaleByMuonOptions& options) {
  const Arguments arguments("scale_by_muon");
  arguments.at_least("ns_steps", options.ns_steps, 1)
      .decay("beta", options.beta)
      .non_negative("eps", options.eps)
      .float_dtype("mu_dtype", options.mu_dtype);
  const NewtonSchulzCoefficients coefficients = checked_coefficients(arguments, options);
  const std::size_t steps =
      coefficients.repeated ? static_cast<std::size_t>(options.ns_steps) : coefficients.rows.size();
  const auto preconditioning = static_cast<NewtonSchulz::Preconditioning>(choice_of(
      arguments, "preconditioning", options.preconditioning, {"frobenius", "spectral", "aol", "schatten"}));
  const MatrixReader reader{"scale_by_muon", options.weight_dimension_numbers};
  return Builder<MuonState>("scale_by_muon")
      .mixes_rows()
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

        // The leaves are finished later, when a wrapper may have dropped this transformation.
        const auto kept = updates.scope().plan.arena.array<std::array<double, 3>>(coefficients.rows.size());
        std::copy(coefficients.rows.begin(), coefficients.rows.end(), kept.begin());
        const NewtonSchulz settings{kept, steps, preconditioning, options.eps};
        transform_leaves(updates, {},
                         [axes = reader.read(updates, state.dimension_numbers), settings,
                          adaptive = options.adaptive]<class T>(const WholeLeaf<T>& leaf) {
                           orthogonalize_leaf(leaf, axes[leaf.index], settings, adaptive);
                         });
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
