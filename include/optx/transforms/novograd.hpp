#pragma once

#include <cstdint>
#include <optional>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct ScaleByNovogradOptions {
  double b1 = 0.9;                      ///< Decay of the momentum.
  double b2 = 0.25;                     ///< Decay of the squared norm.
  double eps = 1e-8;                    ///< Added outside the root.
  double eps_root = 0.0;                ///< Added inside the root.
  ScalarOrSchedule weight_decay = 0.0;  ///< Share of the parameter p that enters the momentum.
  std::optional<DType> mu_dtype{};      ///< Storage type of the momentum.
  OPTX_FIELDS(b1, b2, eps, eps_root, weight_decay, mu_dtype)
};

struct ScaleByNovogradState {
  std::int64_t count = 0;
  Tree mu{};
  Tree nu{};  ///< One scalar a leaf.
  StateLedger ledger{};
  OPTX_STATE(ScaleByNovogradState, holds::step_count(count), holds::mean(mu),
             holds::mean_square(unmirrored(nu)))
};

/// NovoGrad (Ginsburg et al. 2019, arXiv:1905.11286), with one second moment a leaf. Needs `params`.
///
///     nu = b2 nu + (1 - b2) |g|^2, or |g|^2 at the first step
///     u = mu = b1 mu + g / (sqrt(nu + eps_root) + eps) + weight_decay p
Transformation<ScaleByNovogradState> scale_by_novograd(const ScaleByNovogradOptions& options = {});

}  // namespace optx
