#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/adam.hpp"

namespace optx {

struct ScaleByAdoptOptions {
  double b1 = 0.9;                  ///< Decay of the first moment.
  double b2 = 0.9999;               ///< Decay of the second moment.
  double eps = 1e-6;                ///< Floor of the denominator.
  std::optional<DType> mu_dtype{};  ///< Storage type of the first moment.
  bool nesterov = false;            ///< Emits b1 mu + (1 - b1) z in place of mu.
  bool use_clipping = true;         ///< False leaves z unclipped.
  /// The bound on z, given the number of updates already made.
  ScalarOrSchedule clip_value_fn = [](std::int64_t count) {
    return std::pow(static_cast<double>(count), 0.25);
  };
  OPTX_FIELDS(b1, b2, eps, mu_dtype, nesterov, use_clipping, clip_value_fn)
};

/// ADOPT (Taniguchi et al., NeurIPS 2024) normalizes by the previous second moment, before the momentum. The
/// first step only sets nu = g^2 and emits zeros. After it:
///
///     z = clip(g / max(sqrt(nu), eps), clip_value_fn(count))
///     u = mu = b1 mu + (1 - b1) z
///     nu = b2 nu + (1 - b2) g^2
Transformation<ScaleByAdamState> scale_by_adopt(const ScaleByAdoptOptions& options = {});

}  // namespace optx
