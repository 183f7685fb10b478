#include "optx/privacy.hpp"

#include <cmath>

#include "engine/record/definition.hpp"
#include "engine/record/sweep.hpp"
#include "optimizers/optimizer.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "support/fail.hpp"
#include "transforms/noise_rules.hpp"
#include "tree/elements.hpp"

namespace optx {

using namespace detail;

namespace {

/// The length of the first axis, which all the float leaves must share; 0 if there are none.
std::size_t count_examples(std::string_view function, const TreeView& grads) {
  std::size_t examples = 0;
  for_each_leaf(Node(grads), [&](const Path& path, const Node& leaf) {
    const std::optional<LeafType> type = type_of(leaf.content());
    if (leaf.kind() == TreeKind::row_sparse)
      fail(function, "expected dense stacked gradients at {}, got row-sparse ones", path.quoted());
    if (!type || !is_float(type->dtype)) return;
    const std::size_t own = type->shape.rank() == 0 ? 0 : type->shape[0];
    if (own == 0 || (examples != 0 && own != examples)) {
      fail(function, "expected the gradient at {} to have a first axis of {} examples, got shape {}",
           path.quoted(), examples == 0 ? "1 or more" : std::to_string(examples), to_string(type->shape));
    }
    examples = own;
  });
  return examples;
}

TreeView one_example(const TreeView& grads, std::size_t number) {
  return view_leaves(Node(grads), [&](const Path&, const Node& leaf) {
    const LeafContent content = leaf.content();
    const auto* stack = std::get_if<TensorView>(&content);
    return stack != nullptr && is_float(stack->dtype()) ? TreeView(slice_of(*stack, number))
                                                        : TreeView(absent);
  });
}

/// The sum of the clipped examples, each times `weight`.
std::pair<Tree, std::int64_t> sum_clipped(std::string_view function, const TreeView& grads,
                                          std::size_t examples, double limit, double weight) {
  Tree total = state_like(one_example(grads, 0));
  const TreeView target = total;
  std::int64_t clipped = 0;
  for (std::size_t i = 0; i < examples; ++i) {
    const TreeView example = one_example(grads, i);
    OpenPlan plan(function, example, &target);
    const WideFloat norm = wide::sqrt(tree_sums(plan.updates(), {squares_of(the_update)})[0]);
    clipped += norm > limit ? 1 : 0;
    scale_wide(plan.updates(), norm > limit ? weight * limit / norm : weight);
    finish_in_place(plan.scope());
  }
  return {std::move(total), clipped};
}

}  // namespace

std::pair<Tree, std::int64_t> per_example_global_norm_clip(const TreeView& grads, double l2_norm_clip) {
  constexpr std::string_view kName = "per_example_global_norm_clip";
  Arguments(kName).limit("l2_norm_clip", l2_norm_clip);
  return sum_clipped(kName, grads, count_examples(kName, grads), l2_norm_clip, 1);
}

std::pair<Tree, Tree> per_example_layer_norm_clip(const TreeView& grads, double global_l2_norm_clip,
                                                  const PerExampleLayerNormClipOptions& options) {
  constexpr std::string_view kName = "per_example_layer_norm_clip";
  Arguments(kName).limit("global_l2_norm_clip", global_l2_norm_clip);
  const std::size_t examples = count_examples(kName, grads);
  const auto share_of = [&](const TensorView& leaf) {
    return !is_float(leaf.dtype()) ? 0 : options.uniform ? 1 : static_cast<double>(leaf.size());
  };
  double shares = 0;
  for_each_tensor(grads, [&](const Path&, const TensorView& leaf) { shares += share_of(leaf); });
  std::vector<Tree> counts;
  Tree sums = map(grads, [&](const std::string&, const TensorView& leaf) {
    const double limit = share_of(leaf) == 0 ? 0 : global_l2_norm_clip * std::sqrt(share_of(leaf) / shares);
    auto [sum, clipped] = sum_clipped(kName, leaf, examples, limit, 1);
    counts.push_back(is_float(leaf.dtype()) ? Tree(clipped) : Tree(absent));
    return std::move(sum);
  });
  auto count = counts.begin();
  return {std::move(sums), map(grads, [&](const std::string&, const TensorView&) { return *count++; })};
}

Transformation<DifferentiallyPrivateAggregateState> differentially_private_aggregate(
    double l2_norm_clip, double noise_multiplier, const DifferentiallyPrivateAggregateOptions& options) {
  constexpr const char* kName = "differentially_private_aggregate";
  Arguments(kName)
      .non_negative("l2_norm_clip", l2_norm_clip)
      .non_negative("noise_multiplier", noise_multiplier);
  const auto mean_of_clipped = std::make_shared<const Unstack>([=](const TreeView& grads) {
    const std::size_t examples = std::max<std::size_t>(count_examples(kName, grads), 1);
    return Unstacked{
        sum_clipped(kName, grads, examples, l2_norm_clip, 1 / static_cast<double>(examples)).first, examples};
  });
  using S = DifferentiallyPrivateAggregateState;
  return Builder<S>(kName)
      .effect(Effect::trims)
      .unstacks(mean_of_clipped)
      .init([=](const TreeView&) { return S{.rng_key = options.key}; })
      .check([=](Updates& updates, S&) {
        // Anything before it would see unclipped examples, or change how much one of them can weigh.
        if (updates.scope().plan.unstacked_by != mean_of_clipped.get())
          fail(updates.scope().where(),
               "takes stacked gradients, so it must be the first link of the outermost chain");
      })
      .update([=](Updates& updates, S& state) {
        const double deviation =
            l2_norm_clip * noise_multiplier / static_cast<double>(updates.scope().plan.examples);
        ++state.count;
        if (deviation > 0)
          map_rule(SeededUpdates(updates, state.rng_key, state.count, kName),
                   NoiseRule{.deviation = deviation});
      });
}

GradientTransformation dpsgd(const ScalarOrSchedule& learning_rate, double l2_norm_clip,
                             double noise_multiplier, std::int64_t seed, const DpsgdOptions& options) {
  Arguments("dpsgd").fraction("momentum", options.momentum.value_or(0));
  return optimizer("dpsgd", [&] {
    return Links{
        differentially_private_aggregate(l2_norm_clip, noise_multiplier, {seed}),
        options.momentum ? GradientTransformation(trace(*options.momentum, {options.nesterov})) : identity(),
        scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
