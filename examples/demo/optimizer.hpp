#pragma once

#include <cstdint>
#include <optx/optx.hpp>

#include "options.hpp"

namespace demo {

inline optx::GradientTransformation make_optimizer(const Options& options, std::int64_t steps) {
  if (options.config) return optx::build_optimizer(optx::load_config(*options.config));
  optx::Schedule rate = optx::warmup_cosine_decay_schedule(0.0, options.learning_rate, steps / 10, steps);
  optx::GradientTransformation tx =
      optx::chain(optx::clip_by_global_norm(1.0), optx::adamw(rate, {.mu_dtype = options.dtype,
                                                                     .weight_decay = 0.01,
                                                                     .mask = optx::select({.min_rank = 2}),
                                                                     .nu_dtype = options.dtype}));
  if (options.dtype == optx::DType::bf16) return optx::stochastic_rounding(tx);
  return tx;
}

}  // namespace demo
