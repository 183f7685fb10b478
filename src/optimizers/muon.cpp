#include "optx/optimizers/muon.hpp"

#include <set>

#include "optimizers/optimizer.hpp"
#include "optx/chain.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/normuon.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "transforms/common.hpp"
#include "tree/leaf_rule.hpp"

namespace optx {

using namespace detail;

namespace {

PerLeaf<Label> labels_from(const std::optional<PerLeaf<MuonDimensionNumbers>>& numbers) {
  if (!numbers) return [](const LeafInfo& leaf) { return Label(leaf.shape.rank() == 2 ? "muon" : "adam"); };
  return [numbers = *numbers](const TreeView& params) {
    std::set<std::string> matrices;
    for_each_value(params, numbers.resolve_listed(params, "muon: muon_weight_dimension_numbers"),
                   [&](const Path& path, const TensorView&, const MuonDimensionNumbers& axes) {
                     if (!axes.reduction_axis.empty() || !axes.output_axis.empty())
                       matrices.insert(path.text());
                   });
    return PerLeaf<Label>(
        [matrices](const LeafInfo& leaf) { return Label(matrices.contains(leaf.path) ? "muon" : "adam"); });
  };
}

/// The group "muon" gets `orthogonalize()` and what follows it, and the group "adam" gets adamw.
template <class Options>
GradientTransformation matrices_and_rest(const char* name, const ScalarOrSchedule& learning_rate,
                                         const Options& options,
                                         FunctionRef<GradientTransformation()> orthogonalize,
                                         std::optional<double> consistent_rms, const AdamwOptions& rest) {
  const Arguments arguments(name);
  const ScalarOrSchedule adam_rate = options.adam_learning_rate.value_or(learning_rate);
  require_rate(arguments, "learning_rate", learning_rate);
  require_rate(arguments, "adam_learning_rate", adam_rate);
  require_rate(arguments, "adam_weight_decay", options.adam_weight_decay);
  arguments.decay("adam_b1", options.adam_b1).decay("adam_b2", options.adam_b2);
  const auto& numbers = options.muon_weight_dimension_numbers;
  return optimizer(name, [&] {
    const GradientTransformation matrices =
        chain(Links{orthogonalize(), scale_by_shape({numbers, consistent_rms}),
                    add_decayed_weights(options.weight_decay, {options.weight_decay_mask}),
                    scale_by_learning_rate(learning_rate)});
    return Links{
        multi_transform({{"muon", matrices}, {"adam", adamw(adam_rate, rest)}}, labels_from(numbers))};
  });
}

}  // namespace

GradientTransformation muon(const ScalarOrSchedule& learning_rate, const MuonOptions& options) {
  Arguments("muon").non_negative("adam_eps_root", options.adam_eps_root);
  const auto orthogonalize = [&]() -> GradientTransformation {
    return scale_by_muon({options.ns_coeffs, options.ns_steps, options.beta, options.eps, options.mu_dtype,
                          options.nesterov, options.adaptive, options.preconditioning,
                          options.muon_weight_dimension_numbers, options.gram, options.gram_restarts});
  };
  return matrices_and_rest("muon", learning_rate, options, orthogonalize, options.consistent_rms,
                           {.b1 = options.adam_b1,
                            .b2 = options.adam_b2,
                            .eps = options.eps,
                            .eps_root = options.adam_eps_root,
                            .mu_dtype = options.mu_dtype,
                            .weight_decay = options.adam_weight_decay,
                            .mask = options.adam_weight_decay_mask,
                            .nesterov = options.nesterov});
}

GradientTransformation normuon(const ScalarOrSchedule& learning_rate, const NormuonOptions& options) {
  Arguments("normuon").non_negative("adam_eps", options.adam_eps);
  const auto orthogonalize = [&]() -> GradientTransformation {
    return scale_by_normuon({options.ns_coeffs, options.ns_steps, options.beta, options.beta2, options.eps,
                             options.nesterov, options.muon_weight_dimension_numbers});
  };
  return matrices_and_rest("normuon", learning_rate, options, orthogonalize, std::nullopt,
                           {.b1 = options.adam_b1,
                            .b2 = options.adam_b2,
                            .eps = options.adam_eps,
                            .weight_decay = options.adam_weight_decay});
}

}  // namespace optx
