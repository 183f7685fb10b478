// AdaGrad and its descendants.
#pragma once

#include <optional>

#include "optx/per_leaf.hpp"
#include "optx/schedule.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/rms.hpp"

namespace optx {

using AdagradOptions = ScaleByRssOptions;

/// scale_by_rss, then the rate (Duchi et al. 2011, JMLR 12).
GradientTransformation adagrad(const ScalarOrSchedule& learning_rate, const AdagradOptions& options = {});

struct AdadeltaOptions {
  double rho = 0.9;                     ///< Decay of both means.
  double eps = 1e-6;                    ///< Added inside both roots.
  ScalarOrSchedule weight_decay = 0.0;  ///< Share of the parameter added to the gradient.
  Mask weight_decay_mask = true;        ///< The leaves that decay.
  OPTX_FIELDS(rho, eps, weight_decay, weight_decay_mask)
};

/// Weight decay, scale_by_adadelta, then the rate (Zeiler 2012, arXiv:1212.5701). Needs `params`. Without
/// a rate it takes the paper's, 1, unless a later link can negate the update and so stands for the rate.
GradientTransformation adadelta(const std::optional<ScalarOrSchedule>& learning_rate = std::nullopt,
                                const AdadeltaOptions& options = {});

struct RmspropOptions {
  double decay = 0.9;                ///< Decay of the moments.
  double eps = 1e-8;                 ///< Keeps the denominator from 0.
  double initial_scale = 0.0;        ///< Where the second moment starts.
  bool eps_in_sqrt = true;           ///< False adds eps outside the root, as PyTorch does.
  bool centered = false;             ///< Uses scale_by_stddev in place of scale_by_rms.
  std::optional<double> momentum{};  ///< Decay of a trace that follows the rate.
  bool nesterov = false;             ///< Makes that trace Nesterov's.
  bool bias_correction = false;      ///< Divides the moments by 1 - decay^t before they are used.
  OPTX_FIELDS(decay, eps, initial_scale, eps_in_sqrt, centered, momentum, nesterov, bias_correction)
};

/// scale_by_rms, the rate, then momentum if any (Tieleman and Hinton 2012; Graves 2013, arXiv:1308.0850).
GradientTransformation rmsprop(const ScalarOrSchedule& learning_rate, const RmspropOptions& options = {});

}  // namespace optx
