#pragma once

#include <cstdint>
#include <optional>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByAdamOptions {
  double b1 = 0.9;                  ///< Decay of the first moment.
  double b2 = 0.999;                ///< Decay of the second moment.
  double eps = 1e-8;                ///< Added outside the root.
  double eps_root = 0.0;            ///< Added inside the root.
  std::optional<DType> mu_dtype{};  ///< Storage type of the first moment.
  bool nesterov = false;            ///< Looks one step ahead with the first moment (Dozat 2016).
  /// Storage type of the second moment. Rounding to nearest would stop its slow decay, so with a half type
  /// here both moments are rounded stochastically. f16 gives bf16, since squares soon leave its range.
  std::optional<DType> nu_dtype{};
  std::int64_t key = 0;  ///< The seed of that rounding.
  OPTX_FIELDS(b1, b2, eps, eps_root, mu_dtype, nesterov, nu_dtype, key)
};

struct ScaleByAdamState {
  std::int64_t count = 0;
  Tree mu{};
  Tree nu{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByAdamState, holds::step_count(count), holds::mean(mu), holds::mean_square(nu))
};

/// Adam's direction (Kingma and Ba 2014, arXiv:1412.6980). At step t, counted from 1:
///
///     mu = b1 mu + (1 - b1) g          mu^ = mu / (1 - b1^t)
///     nu = b2 nu + (1 - b2) g^2        nu^ = nu / (1 - b2^t)
///     u = mu^ / (sqrt(nu^ + eps_root) + eps)
///
/// With `nesterov`, mu^ = b1 mu / (1 - b1^(t+1)) + (1 - b1) g / (1 - b1^t).
Transformation<ScaleByAdamState> scale_by_adam(const ScaleByAdamOptions& options = {});

}  // namespace optx
