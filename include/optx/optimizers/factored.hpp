// Optimizers whose second moments take far less memory than the parameters.
#pragma once

#include <cstdint>
#include <optional>

#include "optx/per_leaf.hpp"
#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct AdafactorOptions {
  /// A leaf is factored if two of its axes are at least this long.
  std::int64_t min_dim_size_to_factor = 128;
  double decay_rate = 0.8;        ///< Exponent of the second moment's decay schedule.
  std::int64_t decay_offset = 0;  ///< Subtracted from the count in that schedule.
  /// Multiplies a leaf's step by its root mean square, or 1e-3 if more.
  bool multiply_by_parameter_scale = true;
  std::optional<double> clipping_threshold = 1.0;  ///< Ceiling of a leaf's root mean square before the rate.
  std::optional<double> momentum{};                ///< Decay of a moving average of the steps.
  std::optional<DType> dtype_momentum = DType::f32;  ///< Storage type of that average.
  /// Share of the parameter removed each step, whatever the rate.
  std::optional<ScalarOrSchedule> weight_decay_rate{};
  double eps = 1e-30;             ///< Added to each square.
  bool factored = true;           ///< False keeps a full second moment for every leaf.
  Mask weight_decay_mask = true;  ///< The leaves that decay.
  OPTX_FIELDS(min_dim_size_to_factor, decay_rate, decay_offset, multiply_by_parameter_scale,
              clipping_threshold, momentum, dtype_momentum, weight_decay_rate, eps, factored,
              weight_decay_mask)
};

/// Adafactor (Shazeer and Stern 2018, arXiv:1804.04235): scale_by_factored_rms, then whichever are asked for
/// of clip_by_block_rms, the rate, scale_by_param_block_rms, ema and weight decay, all negated. Needs
/// `params`. Without a rate it takes the paper's, min(0.01, 1 / sqrt(t)), unless a later link scales the
/// update.
GradientTransformation adafactor(const std::optional<ScalarOrSchedule>& learning_rate = std::nullopt,
                                 const AdafactorOptions& options = {});

struct Sm3Options {
  double momentum = 0.9;  ///< Decay of the moving average of the steps.
  OPTX_FIELDS(momentum)
};

/// scale_by_sm3, then the rate (Anil et al. 2019, arXiv:1901.11150).
GradientTransformation sm3(const ScalarOrSchedule& learning_rate, const Sm3Options& options = {});

}  // namespace optx
