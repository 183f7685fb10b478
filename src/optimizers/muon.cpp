#include "optx/optimizers/muon.hpp"

#include <set>

#include "optimizers/optimizer.hpp"
#include "optx/chain.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/partition.hpp"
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

}  // namespace

GradientTransformation muon(const ScalarOrSchedule& learning_rate, const MuonOptions& options) {
  const Arguments arguments("muon");
  const ScalarOrSchedule adam_rate = options.adam_learning_rate.value_or(learning_rate);
  require_rate(arguments, "learning_rate", learning_rate);
  require_rate(arguments, "adam_learning_rate", adam_rate);
  require_rate(arguments, "adam_weight_decay", options.adam_weight_decay);
  arguments.decay("adam_b1", options.adam_b1)
      .decay("adam_b2", options.adam_b2)
      .non_negative("adam_eps_root", options.adam_eps_root);
  const auto& numbers = options.muon_weight_dimension_numbers;
  return optimizer("muon", [&] {
    const GradientTransformation matrices = chain(
        Links{scale_by_muon({options.ns_coeffs, options.ns_steps, options.beta, options.eps, options.mu_dtype,
                             options.nesterov, options.adaptive, options.preconditioning, numbers}),
              scale_by_shape({numbers, options.consistent_rms}),
              add_decayed_weights(options.weight_decay, {options.weight_decay_mask}),
              scale_by_learning_rate(learning_rate)});
    const GradientTransformation rest = adamw(adam_rate, {.b1 = options.adam_b1,
                                                          .b2 = options.adam_b2,
                                                          .eps = options.eps,
                                                          .eps_root = options.adam_eps_root,
                                                          .mu_dtype = options.mu_dtype,
                                                          .weight_decay = options.adam_weight_decay,
                                                          .nesterov = options.nesterov});
    return Links{multi_transform({{"muon", matrices}, {"adam", rest}}, labels_from(numbers))};
  });
}

}  // namespace optx
