// The Model Garden's optimizers as chains of public stages.
#include <algorithm>
#include <cmath>

#include "compose/optimizer.hpp"
#include "config/garden/garden.hpp"
#include "optx/partition.hpp"
#include "optx/transforms/adam_variants.hpp"
#include "optx/transforms/averaging.hpp"
#include "optx/transforms/clipping.hpp"
#include "optx/transforms/factored.hpp"
#include "optx/transforms/momentum.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/tensorflow.hpp"
#include "optx/transforms/trust_ratio.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "stages/moments.hpp"
#include "tree/pattern_checks.hpp"

namespace optx::detail::garden {
namespace {

/// The leaves that `include` names or `exclude` does not.
Mask all_but(const Patterns& exclude, const Patterns& include = {}) {
  return [=](const TreeView& params) {
    const PatternChecks checks{"Model Garden's exclusions", names_below(Node(params))};
    if (std::ranges::none_of(checks.leaves, [&](const LeafNames& leaf) { return exclude.match(leaf[0]); })) {
      for (const std::string& pattern : exclude.list) checks.require_names(pattern);
    }
    return Mask([=](const LeafInfo& leaf) { return include.match(leaf) || !exclude.match(leaf); });
  };
}

/// Appends the links of one optimizer.
class Builder {
 public:
  explicit Builder(ScalarOrSchedule rate) : rate_(std::move(rate)) {}

  Links finish() && { return std::move(links_); }

  void add(const Clips& clips) {
    if (clips.clipvalue) link(clip(*clips.clipvalue));
    if (clips.clipnorm) link(clip_by_block_norm(*clips.clipnorm));
    if (clips.global_clipnorm) link(clip_by_global_norm(*clips.global_clipnorm));
  }

  void add(const Sgd& sgd) {
    if (sgd.decay != 0) {
      rate_ = [rate = rate_, decay = sgd.decay](std::int64_t step) {
        return rate(step) / (1 + decay * static_cast<double>(step));
      };
    }
    add_rate();
    add_momentum(sgd.momentum, sgd.nesterov);
  }

  void add(const Rmsprop& rmsprop) {
    const ScaleByRmsOptions options{
        .decay = rmsprop.rho, .eps = rmsprop.epsilon, .eps_in_sqrt = rmsprop.momentum > 0};
    link(rmsprop.centered ? GradientTransformation(scale_by_stddev(options)) : scale_by_rms(options));
    add_rate();
    add_momentum(rmsprop.momentum, false);
  }

  void add(const Adam& adam) { add(AdamW{.adam = adam}); }

  void add(const AdamW& adamw) {
    const double b1 = adamw.adam.beta_1, b2 = adamw.adam.beta_2, eps = adamw.adam.epsilon;
    if (adamw.adam.amsgrad) {
      link(amsgrad_stage({.b1 = b1, .b2 = b2, .eps = eps}, true));
      link(scale_by_schedule(1.0));  // Stored checkpoints have a state for this link.
    } else {
      link(scale_by_keras_adam({b1, b2, eps}));
    }
    add_decay(adamw.weight_decay_rate,
              all_but(adamw.exclude_from_weight_decay, adamw.include_in_weight_decay));
    add_rate();
  }

  void add(const Lamb& lamb) {
    link(scale_by_adam({lamb.beta_1, lamb.beta_2, lamb.epsilon}));
    add_decay(lamb.weight_decay_rate, all_but(lamb.exclude_from_weight_decay));
    add_adaptation(lamb, 1);
    add_rate();
  }

  void add(const Lars& lars) {
    add_decay(lars.weight_decay_rate, all_but(lars.exclude_from_weight_decay));
    if (!lars.classic_momentum) add_momentum(lars.momentum, lars.nesterov);
    add_adaptation(lars, lars.eeta);
    add_rate();
    if (lars.classic_momentum) add_momentum(lars.momentum, lars.nesterov);
  }

  void add(const Adagrad& adagrad) {
    link(scale_by_keras_rss({adagrad.initial_accumulator_value, adagrad.epsilon}));
    add_rate();
  }

  void add(const AdafactorKeras& keras) {
    link(scale_by_factored_rms({.decay_rate = -keras.beta_2_decay,
                                .min_dim_size_to_factor = 0,
                                .epsilon = keras.epsilon_1,
                                .factor_last_axes = true}));
    link(clip_by_block_rms(keras.clip_threshold));
    link(scale_by_param_block_rms({keras.epsilon_2}));
    rate_ = [rate = rate_](std::int64_t step) {
      return std::min(rate(step), 1 / std::sqrt(static_cast<double>(step) + 1));
    };
    add_rate();
  }

  // optax's adafactor, which has no option for epsilon2.
  void add(const Adafactor& o) {
    link(scale_by_factored_rms(
        {o.factored, o.decay_rate, o.step_offset, o.min_dim_size_to_factor, o.epsilon1}));
    if (o.clipping_threshold) link(clip_by_block_rms(*o.clipping_threshold));
    link(scale_by_learning_rate(rate_, {.flip_sign = false}));
    if (o.multiply_by_parameter_scale) link(scale_by_param_block_rms({o.epsilon2}));
    if (o.beta1) link(ema(*o.beta1, {.debias = false}));
    add_decay(o.weight_decay.value_or(0), [include = o.include_in_weight_decay](const LeafInfo& leaf) {
      return include.list.empty() || include.match(leaf);
    });
    link(scale(-1));
  }

  void add(const Ema& average) {
    const auto decay = [average](std::int64_t step) {
      const double k = static_cast<double>(step - average.start_step) + 1;
      if (k < 0) return 0.0;
      return average.dynamic_decay ? std::min(average.average_decay, (1 + k) / (10 + k))
                                   : average.average_decay;
    };
    link(params_ema(decay, {.debias = false}));
  }

 private:
  void link(GradientTransformation stage) { links_.push_back(std::move(stage)); }
  void add_rate() { link(scale_by_learning_rate(rate_)); }

  void add_momentum(double momentum, bool nesterov) {
    if (momentum > 0) link(trace(momentum, {.nesterov = nesterov}));
  }

  void add_decay(double weight_decay, const Mask& mask) {
    if (weight_decay > 0) link(add_decayed_weights(weight_decay, {mask}));
  }

  template <class Layerwise>
  void add_adaptation(const Layerwise& rule, double coefficient) {
    const Patterns& own = rule.exclude_from_layer_adaptation;
    link(masked(scale_by_trust_ratio({.trust_coefficient = coefficient}),
                all_but(own.list.empty() ? rule.exclude_from_weight_decay : own)));
  }

  ScalarOrSchedule rate_;
  Links links_;
};

}  // namespace

GradientTransformation build(const Optimizer& optimizer, const std::optional<Ema>& ema,
                             const ScalarOrSchedule& rate) {
  return detail::optimizer(optimizer.type, [&] {
    Builder builder(rate);
    if (const auto* adamw = std::get_if<AdamW>(&optimizer.rule); adamw && adamw->gradient_clip_norm > 0) {
      builder.add(Clips{{}, {}, adamw->gradient_clip_norm});
    }
    builder.add(optimizer.clips);
    std::visit([&](const auto& rule) { builder.add(rule); }, optimizer.rule);
    if (ema) builder.add(*ema);
    return std::move(builder).finish();
  });
}

}  // namespace optx::detail::garden
