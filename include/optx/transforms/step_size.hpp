// Stages that work out a step size from the run so far.
#pragma once

#include <optional>
#include <string>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByPolyakOptions {
  double f_min = 0.0;              ///< A lower bound on the objective.
  double max_learning_rate = 1.0;  ///< Ceiling of the step size.
  double eps = 0.0;                ///< Added to the squared norm.
  std::string variant = "sps";     ///< "sps+" counts a value below f_min as f_min; "sps" does not.
  OPTX_FIELDS(f_min, max_learning_rate, eps, variant)
};

/// Polyak's step size (Loizou et al. 2020, arXiv:2002.10542). Needs the extra argument `value`, the
/// objective, which must be finite. The norm covers the whole tree, and u is 0 if the denominator is at most
/// 2^-52.
///
///     u = g min((value - f_min) / (|g|^2 + eps), max_learning_rate)
Transformation<EmptyState> scale_by_polyak(const ScaleByPolyakOptions& options = {});

struct ScaleByDistanceOverGradientsOptions {
  double reps_rel = 1e-6;                         ///< max_dist starts at reps_rel (1 + |p0|).
  double eps = 1e-8;                              ///< Added inside the root.
  std::optional<DType> param_dtype = DType::f32;  ///< Storage type of the first parameters p0.
  double global_scale = 1.0;                      ///< Factor on the step size.
  OPTX_FIELDS(reps_rel, eps, param_dtype, global_scale)
};

struct ScaleByDistanceOverGradientsState {
  Tree max_dist{};             ///< One scalar a leaf.
  Tree grad_sum_of_squares{};  ///< One scalar a leaf.
  Tree init_params{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByDistanceOverGradientsState, holds::mix_of_rows(unmirrored(max_dist)),
             holds::mean_square(unmirrored(grad_sum_of_squares)), holds::parameters(init_params))
};

/// Layer-wise DoG (Ivgi et al. 2023, arXiv:2302.12022), with norms over each leaf. Needs `params`.
///
///     max_dist = max(max_dist, |p - p0|)
///     s = s + |g|^2
///     u = g global_scale max_dist / sqrt(s + eps)
Transformation<ScaleByDistanceOverGradientsState> scale_by_distance_over_gradients(
    const ScaleByDistanceOverGradientsOptions& options = {});

}  // namespace optx
