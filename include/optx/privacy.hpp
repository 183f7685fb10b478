// Differential privacy, on gradients that you stack: each leaf has a first axis with one entry for each
// example, and may have none. Leaves may be absent, but not row-sparse. optx does no privacy accounting.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

/// Scales each example's gradient down to a norm of at most `l2_norm_clip`. Returns their sum, in f32 or f64,
/// and how many were scaled.
std::pair<Tree, std::int64_t> per_example_global_norm_clip(const TreeView& grads, double l2_norm_clip);

struct PerExampleLayerNormClipOptions {
  /// Each leaf gets the same share of the squared limit. False shares it by the leaves' sizes.
  bool uniform = true;
};

/// Clips each leaf of each example on its own (McMahan et al. 2018, arXiv:1710.06963), with limits whose
/// squares add up to that of `global_l2_norm_clip`. Returns the sum, and a tree of how many examples each
/// leaf scaled.
std::pair<Tree, Tree> per_example_layer_norm_clip(const TreeView& grads, double global_l2_norm_clip,
                                                  const PerExampleLayerNormClipOptions& options = {});

struct DifferentiallyPrivateAggregateOptions {
  /// Makes the noise repeat, for tests. Whoever knows the key can subtract the noise. No file holds it.
  std::optional<std::int64_t> key{};
  /// Divides the sum in place of the number of examples. Give it with Poisson sampling, where that number
  /// is private.
  std::optional<double> expected_batch_size{};
  OPTX_FIELDS(key, expected_batch_size)
};

struct DifferentiallyPrivateAggregateState {
  std::int64_t count = 0;
  OPTX_STATE(DifferentiallyPrivateAggregateState, holds::call_count(count))
};

/// Turns n stacked gradients into one (Abadi et al. 2016, arXiv:1607.00133):
///
///     u = (per_example_global_norm_clip's sum + noise of deviation l2_norm_clip noise_multiplier) / n
///
/// The noise comes from the operating system's cryptographic generator. An empty batch has n = 1.
///
/// It must be the whole transformation or the first link of a chain. Wrappers go around the later links, and
/// dynamic_loss_scale may also go around it all. The limit and the noise are those of the unscaled gradients.
Transformation<DifferentiallyPrivateAggregateState> differentially_private_aggregate(
    double l2_norm_clip, double noise_multiplier, const DifferentiallyPrivateAggregateOptions& options = {});

struct DpsgdOptions {
  std::optional<double> momentum{};             ///< As in `sgd`.
  bool nesterov = false;                        ///< As in `sgd`.
  std::optional<double> expected_batch_size{};  ///< As in `differentially_private_aggregate`.
  OPTX_FIELDS(momentum, nesterov, expected_batch_size)
};

/// differentially_private_aggregate, momentum and the rate. `seed` is the aggregate's `key`, for tests only.
GradientTransformation dpsgd(const ScalarOrSchedule& learning_rate, double l2_norm_clip,
                             double noise_multiplier, std::optional<std::int64_t> seed = std::nullopt,
                             const DpsgdOptions& options = {});

}  // namespace optx
