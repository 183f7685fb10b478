// Optimizers that size each leaf's step by norms of that leaf. All need `params`. lamb is in adam.hpp.
#pragma once

#include "optx/per_leaf.hpp"
#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct LarsOptions {
  ScalarOrSchedule weight_decay = 0.0;  ///< Share of the parameter added to the gradient.
  Mask weight_decay_mask = true;        ///< The leaves that decay.
  double trust_coefficient = 0.001;     ///< Factor on the trust ratio.
  double eps = 0.0;                     ///< Added to the ratio's denominator.
  Mask trust_ratio_mask = true;         ///< The leaves that the ratio applies to.
  double momentum = 0.9;                ///< Decay of the trace.
  bool nesterov = false;                ///< Makes the trace Nesterov's.
  OPTX_FIELDS(weight_decay, weight_decay_mask, trust_coefficient, eps, trust_ratio_mask, momentum, nesterov)
};

/// LARS (You et al. 2017, arXiv:1708.03888). The ratio is 1 if either norm is 0.
///
///     r = g + weight_decay p
///     ratio = trust_coefficient |p| / (|r| + eps)
///     u = m = momentum m - learning_rate ratio r
GradientTransformation lars(const ScalarOrSchedule& learning_rate, const LarsOptions& options = {});

struct FromageOptions {
  double min_norm = 1e-6;  ///< Floor of both norms.
  OPTX_FIELDS(min_norm)
};

/// Fromage (Bernstein et al. 2020, arXiv:2002.03432):
///
///     p + u = (p - learning_rate g |p| / |g|) / sqrt(1 + learning_rate^2)
GradientTransformation fromage(const ScalarOrSchedule& learning_rate, const FromageOptions& options = {});

struct NovogradOptions {
  double b1 = 0.9;                      ///< Decay of the momentum.
  double b2 = 0.25;                     ///< Decay of the squared norm.
  double eps = 1e-6;                    ///< Added outside the root.
  double eps_root = 0.0;                ///< Added inside the root.
  ScalarOrSchedule weight_decay = 0.0;  ///< Share of the parameter that enters the momentum.
  OPTX_FIELDS(b1, b2, eps, eps_root, weight_decay)
};

/// scale_by_novograd, then the rate (Ginsburg et al. 2019, arXiv:1905.11286).
GradientTransformation novograd(const ScalarOrSchedule& learning_rate, const NovogradOptions& options = {});

}  // namespace optx
