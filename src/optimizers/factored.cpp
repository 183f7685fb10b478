#include "optx/optimizers/factored.hpp"

#include <algorithm>
#include <cmath>

#include "compose/common.hpp"
#include "compose/optimizer.hpp"
#include "optx/transforms/clipping.hpp"
#include "optx/transforms/factored.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/trust_ratio.hpp"
#include "optx/transforms/weight_decay.hpp"

namespace optx {

using namespace detail;

GradientTransformation adafactor(const std::optional<ScalarOrSchedule>& learning_rate,
                                 const AdafactorOptions& options) {
  const Arguments arguments("adafactor");
  arguments.limit("clipping_threshold", options.clipping_threshold.value_or(0))
      .fraction("momentum", options.momentum.value_or(0))
      .float_dtype("dtype_momentum", options.dtype_momentum)
      .non_negative("eps", options.eps);
  require_rate(arguments, "weight_decay_rate", options.weight_decay_rate.value_or(0.0));
  const GradientTransformation chain = optimizer("adafactor", [&] {
    Links links{scale_by_factored_rms({options.factored, options.decay_rate, options.decay_offset,
                                       options.min_dim_size_to_factor, options.eps})};
    if (options.clipping_threshold) links.emplace_back(clip_by_block_rms(*options.clipping_threshold));
    if (learning_rate) links.emplace_back(scale_by_learning_rate(learning_rate, {.flip_sign = false}));
    if (options.multiply_by_parameter_scale) links.emplace_back(scale_by_param_block_rms());
    if (options.momentum) links.emplace_back(ema(*options.momentum, {false, options.dtype_momentum}));
    if (options.weight_decay_rate)
      links.emplace_back(add_decayed_weights(*options.weight_decay_rate, {options.weight_decay_mask}));
    links.emplace_back(scale(-1));
    return links;
  });
  const auto relative_step = [](const StateView& state) {
    return std::min(0.01, 1 / std::sqrt(static_cast<double>(state[0].as<FactoredState>().count)));
  };
  if (learning_rate) return chain;
  return with_default_rate(chain, options.clipping_threshold ? 1 : 0, relative_step, &Contents::scales);
}

GradientTransformation sm3(const ScalarOrSchedule& learning_rate, const Sm3Options& options) {
  Arguments("sm3").fraction("momentum", options.momentum);
  return optimizer("sm3", [&] {
    return Links{scale_by_sm3({.b1 = options.momentum}), scale_by_learning_rate(learning_rate)};
  });
}

}  // namespace optx
