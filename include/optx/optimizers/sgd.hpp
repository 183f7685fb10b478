// Gradient descent, and the optimizers that take its step in a different size or with noise.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"
#include "optx/transforms/optimistic.hpp"

namespace optx {

struct SgdOptions {
  std::optional<double> momentum{};  ///< Decay of the trace m. Without it there is no trace, and m is g.
  bool nesterov = false;             ///< Steps along g + momentum m.
  std::optional<DType> accumulator_dtype{};  ///< Storage type of the trace.
  OPTX_FIELDS(momentum, nesterov, accumulator_dtype)
};

/// Stochastic gradient descent (with momentum: Sutskever et al. 2013):
///
///     m = g + momentum m
///     u = -learning_rate m
GradientTransformation sgd(const ScalarOrSchedule& learning_rate, const SgdOptions& options = {});

struct NoisySgdOptions {
  double eta = 0.01;     ///< Variance of the first step's noise.
  double gamma = 0.55;   ///< The variance at step t is eta / t^gamma.
  std::int64_t key = 0;  ///< The seed.
  OPTX_FIELDS(eta, gamma, key)
};

/// add_noise, then the rate (Neelakantan et al. 2015, arXiv:1511.06807).
GradientTransformation noisy_sgd(const ScalarOrSchedule& learning_rate, const NoisySgdOptions& options = {});

struct PolyakSgdOptions {
  double max_learning_rate = 1.0;  ///< Ceiling of Polyak's step size.
  ScalarOrSchedule scaling = 1.0;  ///< The rate of the sgd that comes first.
  double f_min = 0.0;              ///< A lower bound on the objective.
  double eps = 0.0;                ///< Added to the squared norm.
  std::string variant = "sps";     ///< "sps+" counts a value below f_min as f_min; "sps" does not.
  OPTX_FIELDS(max_learning_rate, scaling, f_min, eps, variant)
};

/// sgd(scaling), then scale_by_polyak (Loizou et al. 2020, arXiv:2002.10542). Needs the extra argument
/// `value`.
GradientTransformation polyak_sgd(const PolyakSgdOptions& options = {});

using OptimisticGradientDescentOptions = ScaleByOptimisticGradientOptions;

/// scale_by_optimistic_gradient, then the rate (Mokhtari et al. 2019, arXiv:1901.08511).
GradientTransformation optimistic_gradient_descent(const ScalarOrSchedule& learning_rate,
                                                   const OptimisticGradientDescentOptions& options = {});

}  // namespace optx
