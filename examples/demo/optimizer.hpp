#pragma once

#include <cstdint>
#include <optx/optx.hpp>

#include "options.hpp"

namespace demo {

inline optx::GradientTransformation make_optimizer(const Options& options, std::int64_t steps) {
  if (options.config) return optx::build_optimizer(optx::load_config(*options.config));
  optx::Schedule rate = optx::warmup_cosine_decay_schedule(0.0, options.learning_rate, steps / 10, steps);
  return optx::chain(optx::clip_by_global_norm(1.0),
                     optx::adamw(rate, {.weight_decay = 0.01, .mask = optx::select({.min_rank = 2})}));
}

}  // namespace demo
