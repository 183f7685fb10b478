// Stages for the rules in which TensorFlow puts epsilon elsewhere than optax. Model Garden configs use them.
#pragma once

#include "optx/transforms/adam.hpp"
#include "optx/transforms/rms.hpp"

namespace optx {

struct ScaleByKerasAdamOptions {
  double b1 = 0.9;    ///< Decay of the first moment.
  double b2 = 0.999;  ///< Decay of the second moment.
  double eps = 1e-7;  ///< Added to the root of the second moment before its bias is corrected.
  OPTX_FIELDS(b1, b2, eps)
};

/// Adam in the form that ends section 2 of Kingma and Ba 2015 (arXiv:1412.6980), with mu and nu as in
/// scale_by_adam:
///
///     u = sqrt(1 - b2^t) / (1 - b1^t) mu / (sqrt(nu) + eps)
Transformation<ScaleByAdamState> scale_by_keras_adam(const ScaleByKerasAdamOptions& options = {});

struct ScaleByKerasRssOptions {
  double initial_accumulator_value = 0.1;  ///< Where the sum starts.
  double eps = 1e-7;                       ///< Added outside the root.
  OPTX_FIELDS(initial_accumulator_value, eps)
};

/// AdaGrad's root of summed squares (Duchi et al. 2011, JMLR 12).
///
///     s = s + g^2
///     u = g / (sqrt(s) + eps)
Transformation<ScaleByRssState> scale_by_keras_rss(const ScaleByKerasRssOptions& options = {});

}  // namespace optx
