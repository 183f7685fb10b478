// Stages that size each leaf's update by the leaf's parameters. They need `params`.
#pragma once

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByTrustRatioOptions {
  double min_norm = 0.0;           ///< Floor of both norms.
  double trust_coefficient = 1.0;  ///< Multiplies the ratio.
  double eps = 0.0;                ///< Added to the update's norm.
  OPTX_FIELDS(min_norm, trust_coefficient, eps)
};

/// u = g trust_coefficient |p| / (|g| + eps) for each leaf, or g if either norm is 0 (You et al. 2017,
/// arXiv:1708.03888).
Transformation<EmptyState> scale_by_trust_ratio(const ScaleByTrustRatioOptions& options = {});

struct ScaleByParamBlockOptions {
  double min_scale = 1e-3;  ///< Floor of the factor, so that weights that start at 0 can move.
  OPTX_FIELDS(min_scale)
};

/// u = g max(|p|, min_scale) for each leaf.
Transformation<EmptyState> scale_by_param_block_norm(const ScaleByParamBlockOptions& options = {});

/// u = g max(rms(p), min_scale) for each leaf (Shazeer and Stern 2018, arXiv:1804.04235).
Transformation<EmptyState> scale_by_param_block_rms(const ScaleByParamBlockOptions& options = {});

}  // namespace optx
