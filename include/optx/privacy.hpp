// Differential privacy, on gradients that you stack: each leaf has a first axis with one entry for each
// example. Leaves may be absent, but not row-sparse.
//
// The noise is a hash of a seed and a counter, and NOT from a cryptographic source. Whoever learns the seed,
// which checkpoints hold, can take the noise away. optx does no privacy accounting.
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

/// The same for each leaf on its own (McMahan et al. 2018, arXiv:1710.06963), with limits whose squares add
/// up to that of `global_l2_norm_clip`. Returns the sum, and a tree of how many examples each leaf scaled.
std::pair<Tree, Tree> per_example_layer_norm_clip(const TreeView& grads, double global_l2_norm_clip,
                                                  const PerExampleLayerNormClipOptions& options = {});

struct DifferentiallyPrivateAggregateOptions {
  std::int64_t key = 0;  ///< The seed. The numbers drawn are not JAX's.
  OPTX_FIELDS(key)
};

struct DifferentiallyPrivateAggregateState {
  std::int64_t count = 0;
  std::int64_t rng_key = 0;  ///< The seed, so that a restored run draws the same noise.
  OPTX_STATE(DifferentiallyPrivateAggregateState, count, rng_key)
};

/// Turns n stacked gradients into one (Abadi et al. 2016, arXiv:1607.00133):
///
///     u = (per_example_global_norm_clip's sum + noise of deviation l2_norm_clip noise_multiplier) / n
///
/// It must be the whole transformation or the first link of a chain. Wrappers go after it, around the later
/// links.
Transformation<DifferentiallyPrivateAggregateState> differentially_private_aggregate(
    double l2_norm_clip, double noise_multiplier, const DifferentiallyPrivateAggregateOptions& options = {});

struct DpsgdOptions {
  std::optional<double> momentum{};  ///< As in `sgd`.
  bool nesterov = false;             ///< As in `sgd`.
  OPTX_FIELDS(momentum, nesterov)
};

/// differentially_private_aggregate, momentum and the rate.
GradientTransformation dpsgd(const ScalarOrSchedule& learning_rate, double l2_norm_clip,
                             double noise_multiplier, std::int64_t seed, const DpsgdOptions& options = {});

}  // namespace optx
