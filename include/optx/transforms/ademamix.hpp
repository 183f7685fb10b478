#pragma once

#include <cstdint>
#include <optional>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct ScaleByAdemamixOptions {
  double b1 = 0.9;                  ///< Decay of the fast mean m1.
  double b2 = 0.999;                ///< Decay of the second moment.
  ScalarOrSchedule b3 = 0.9999;     ///< Decay of the slow mean m2.
  ScalarOrSchedule alpha = 6.0;     ///< Weight of the slow mean.
  double eps = 1e-8;                ///< Added outside the root.
  double eps_root = 0.0;            ///< Added inside the root.
  std::optional<DType> mu_dtype{};  ///< Storage type of the two means; a half type is rounded at random.
  OPTX_FIELDS(b1, b2, b3, alpha, eps, eps_root, mu_dtype)
};

struct ScaleByAdemamixState {
  std::int64_t count = 0;
  std::int64_t count_m2 = 0;  ///< The step at which b3 and alpha are read.
  Tree m1{};
  Tree m2{};
  Tree nu{};
  StateLedger ledger{};
  OPTX_STATE(ScaleByAdemamixState, holds::step_count(count), count_m2, holds::mean(m1), holds::mean(m2),
             holds::mean_square(nu))
};

/// Adam plus a slow mean of the gradients (Pagliardini et al. 2024, arXiv:2409.03137). m1^ and nu^ are Adam's
/// corrected moments:
///
///     m2 = b3 m2 + (1 - b3) g
///     u = (m1^ + alpha m2) / (sqrt(nu^ + eps_root) + eps)
Transformation<ScaleByAdemamixState> scale_by_ademamix(const ScaleByAdemamixOptions& options = {});

}  // namespace optx
