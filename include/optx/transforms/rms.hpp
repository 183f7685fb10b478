// Stages that divide the update g by a running measure of its size, value by value.
#pragma once

#include <cstdint>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByRssOptions {
  double initial_accumulator_value = 0.1;  ///< Where the sum starts.
  double eps = 1e-7;                       ///< Added inside the root.
  OPTX_FIELDS(initial_accumulator_value, eps)
};

struct ScaleByRssState {
  Tree sum_of_squares{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByRssState, holds::mean_square(sum_of_squares))
};

/// AdaGrad's root of summed squares (Duchi et al. 2011, JMLR 12):
///
///     s = s + g^2
///     u = g / sqrt(s + eps), or 0 where s is 0
Transformation<ScaleByRssState> scale_by_rss(const ScaleByRssOptions& options = {});

struct ScaleByRmsOptions {
  double decay = 0.9;            ///< Decay of the moments.
  double eps = 1e-8;             ///< Keeps the denominator from 0.
  double initial_scale = 0.0;    ///< Where the second moment starts.
  bool eps_in_sqrt = true;       ///< False adds eps outside the root.
  bool bias_correction = false;  ///< Divides the moments by 1 - decay^t before they are used.
  OPTX_FIELDS(decay, eps, initial_scale, eps_in_sqrt, bias_correction)
};

struct ScaleByRmsState {
  std::int64_t count = 0;
  Tree nu{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByRmsState, holds::step_count(count), holds::mean_square(nu))
};

/// RMSProp's root mean square (Tieleman and Hinton 2012):
///
///     nu = decay nu + (1 - decay) g^2
///     u = g / sqrt(nu + eps)
Transformation<ScaleByRmsState> scale_by_rms(const ScaleByRmsOptions& options = {});

using ScaleByStddevOptions = ScaleByRmsOptions;

struct ScaleByRStdDevState {
  std::int64_t count = 0;
  Tree mu{};
  Tree nu{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByRStdDevState, holds::step_count(count), holds::mean(mu), holds::mean_square(nu))
};

/// Centered RMSProp (Graves 2013, arXiv:1308.0850), with nu as in scale_by_rms:
///
///     mu = decay mu + (1 - decay) g
///     u = g / sqrt(max(nu - mu^2, 0) + eps)
Transformation<ScaleByRStdDevState> scale_by_stddev(const ScaleByStddevOptions& options = {});

struct ScaleByAdadeltaOptions {
  double rho = 0.9;   ///< Decay of both means.
  double eps = 1e-6;  ///< Added inside both roots; it sets the size of the first steps.
  OPTX_FIELDS(rho, eps)
};

struct ScaleByAdaDeltaState {
  Tree e_g{};  ///< Mean square of the gradients.
  Tree e_x{};  ///< Mean square of the updates.
  StateLedger ledger{};
  OPTX_STATE(ScaleByAdaDeltaState, holds::mean_square(e_g), holds::mean_square(e_x))
};

/// AdaDelta (Zeiler 2012, arXiv:1212.5701):
///
///     e_g = rho e_g + (1 - rho) g^2
///     u = g sqrt(e_x + eps) / sqrt(e_g + eps)
///     e_x = rho e_x + (1 - rho) u^2
Transformation<ScaleByAdaDeltaState> scale_by_adadelta(const ScaleByAdadeltaOptions& options = {});

}  // namespace optx
