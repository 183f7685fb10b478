// Optimizers that step by the sign of the gradient g or of its mean.
#pragma once

#include <optional>

#include "optx/per_leaf.hpp"
#include "optx/schedule.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/sign.hpp"

namespace optx {

/// u = -learning_rate sign(g) (Bernstein et al. 2018, arXiv:1802.04434).
GradientTransformation sign_sgd(const ScalarOrSchedule& learning_rate);

struct SignumOptions {
  double beta = 0.9;                         ///< Decay of the mean.
  std::optional<DType> accumulator_dtype{};  ///< Storage type of the mean.
  OPTX_FIELDS(beta, accumulator_dtype)
};

/// sign_sgd with momentum, from the same paper:
///
///     m = beta m + (1 - beta) g
///     u = -learning_rate sign(m)
GradientTransformation signum(const ScalarOrSchedule& learning_rate, const SignumOptions& options = {});

struct LionOptions {
  double b1 = 0.9;                       ///< Weight of the momentum inside the sign.
  double b2 = 0.99;                      ///< Decay of the momentum.
  std::optional<DType> mu_dtype{};       ///< Storage type of the momentum.
  ScalarOrSchedule weight_decay = 1e-3;  ///< Share of the parameter added before the rate.
  Mask mask = true;                      ///< The leaves that decay.
  OPTX_FIELDS(b1, b2, mu_dtype, weight_decay, mask)
};

/// scale_by_lion, weight decay, then the rate (Chen et al. 2023, arXiv:2302.06675). Needs `params`.
GradientTransformation lion(const ScalarOrSchedule& learning_rate, const LionOptions& options = {});

using RpropOptions = ScaleByRpropOptions;

/// scale_by_rprop, negated (Riedmiller and Braun 1993). `learning_rate` is only the first step size, so it
/// cannot be a schedule.
GradientTransformation rprop(double learning_rate, const RpropOptions& options = {});

}  // namespace optx
