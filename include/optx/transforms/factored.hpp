// Stages that keep second moments for each axis of a leaf instead of for each value.
#pragma once

#include <cstdint>
#include <functional>

#include "optx/transformation.hpp"

namespace optx {

struct ScaleByFactoredRmsOptions {
  bool factored = true;          ///< False keeps a full second moment for every leaf.
  double decay_rate = 0.8;       ///< Exponent of the decay's schedule.
  std::int64_t step_offset = 0;  ///< Subtracted from the count, to restart that schedule for fine-tuning.
  /// A leaf is factored if two of its axes are at least this long.
  std::int64_t min_dim_size_to_factor = 128;
  double epsilon = 1e-30;  ///< Added to each square.
  /// Replaces the formula for b, given count - step_offset. Recipes cannot set it.
  std::function<double(std::int64_t step, double decay_rate)> decay_rate_fn{};
  /// Takes the last axis for the longest and the one before it for the second longest, as Keras does.
  bool factor_last_axes = false;
  OPTX_FIELDS(factored, decay_rate, step_offset, min_dim_size_to_factor, epsilon, factor_last_axes)
};

struct FactoredState {
  std::int64_t count = 0;
  Tree v_row{};  ///< A factored leaf's shape without its longest axis; otherwise [1].
  Tree v_col{};  ///< A factored leaf's shape without its second longest axis; otherwise [1].
  Tree v{};      ///< The shape of a leaf that is not factored; otherwise [1].
  StateLedger ledger{};
  OPTX_STATE(FactoredState, holds::step_count(count), holds::mean_square(unmirrored(v_row)),
             holds::mean_square(unmirrored(v_col)), holds::mean_square(unmirrored(v)))
};

/// Adafactor's second moment (Shazeer and Stern 2018, arXiv:1804.04235). Of two equal axes the later counts
/// as the longer. With s = g^2 + epsilon:
///
///     b = 1 - (max(count - step_offset, 0) + 1)^-decay_rate
///     v_row = b v_row + (1 - b) mean(s, longest axis)
///     v_col = b v_col + (1 - b) mean(s, second longest axis)
///     u = g / sqrt(v_col v_row / mean(v_row, second longest axis))
///
/// A leaf that is not factored has v = b v + (1 - b) s and u = g / sqrt(v).
Transformation<FactoredState> scale_by_factored_rms(const ScaleByFactoredRmsOptions& options = {});

struct ScaleBySm3Options {
  double b1 = 0.9;    ///< Decay of the momentum.
  double b2 = 1.0;    ///< Decay of the accumulators; 1 sums the squares.
  double eps = 1e-8;  ///< Added inside the root.
  OPTX_FIELDS(b1, b2, eps)
};

struct ScaleBySM3State {
  Tree mu{};  ///< For each leaf, one vector an axis, end to end.
  Tree nu{};  ///< The momentum.
  StateLedger ledger{};
  OPTX_STATE(ScaleBySM3State, holds::mean_square(unmirrored(mu)), holds::mean(nu))
};

/// SM3 (Anil et al. 2019, arXiv:1901.11150). A scalar counts as a vector of one.
///
///     a = b2 (the least of mu[i] over the axes i) + (b2 == 1 ? 1 : 1 - b2) g^2
///     mu[i] = max(a, all axes but i)
///     u = nu = b1 nu + (1 - b1) (a > 0 ? g / sqrt(a + eps) : 0)
Transformation<ScaleBySM3State> scale_by_sm3(const ScaleBySm3Options& options = {});

}  // namespace optx
