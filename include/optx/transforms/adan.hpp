#pragma once

#include <cstdint>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByAdanOptions {
  double b1 = 0.98;       ///< Decay of m, the mean gradient.
  double b2 = 0.92;       ///< Decay of v, the mean change of gradient.
  double b3 = 0.99;       ///< Decay of n, the second moment.
  double eps = 1e-8;      ///< Added outside the root.
  double eps_root = 0.0;  ///< Added inside the root.
  OPTX_FIELDS(b1, b2, b3, eps, eps_root)
};

struct ScaleByAdanState {
  Tree m{};
  Tree v{};
  Tree n{};
  Tree g{};            ///< The previous gradient.
  std::int64_t t = 0;  ///< Updates made.
  StateLedger ledger{};
  OPTX_STATE(ScaleByAdanState, holds::mean(m), holds::mean(v), holds::mean_square(n), holds::mean(g),
             holds::step_count(t))
};

/// Adaptive Nesterov momentum (Xie et al. 2022, arXiv:2208.06677). d is the gradient's change since the last
/// step, 0 at first; a hat divides by 1 - decay^t:
///
///     m = b1 m + (1 - b1) g
///     v = b2 v + (1 - b2) d
///     n = b3 n + (1 - b3) (g + b2 d)^2
///     u = (m^ + b2 v^) / (sqrt(n^ + eps_root) + eps)
Transformation<ScaleByAdanState> scale_by_adan(const ScaleByAdanOptions& options = {});

}  // namespace optx
