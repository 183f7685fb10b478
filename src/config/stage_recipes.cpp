// The recipes of stages, grouped by header.
#include "config/transformation_recipes.hpp"
#include "optx/optx.hpp"

namespace optx::detail {

TransformationRecipes stage_recipes() {
  return {
      // acprop.hpp
      OPTX_TRANSFORMATION(scale_by_acprop),
      // adam.hpp
      OPTX_TRANSFORMATION(scale_by_adam),
      // adam_variants.hpp
      OPTX_TRANSFORMATION(scale_by_amsgrad),
      OPTX_TRANSFORMATION(scale_by_adamax),
      OPTX_TRANSFORMATION(scale_by_belief),
      OPTX_TRANSFORMATION(scale_by_yogi),
      OPTX_TRANSFORMATION(scale_by_radam),
      // adan.hpp
      OPTX_TRANSFORMATION(scale_by_adan),
      // ademamix.hpp
      OPTX_TRANSFORMATION(scale_by_ademamix),
      // adopt.hpp
      OPTX_TRANSFORMATION(scale_by_adopt),
      // averaging.hpp
      OPTX_TRANSFORMATION(params_ema, decay),
      // clipping.hpp
      OPTX_TRANSFORMATION(clip, max_delta),
      OPTX_TRANSFORMATION(clip_by_global_norm, max_norm),
      OPTX_TRANSFORMATION(clip_by_block_norm, max_norm),
      OPTX_TRANSFORMATION(clip_by_block_rms, threshold),
      OPTX_TRANSFORMATION(adaptive_grad_clip, clipping),
      // cocob.hpp
      OPTX_TRANSFORMATION(scale_by_cocob),
      // constraints.hpp
      OPTX_TRANSFORMATION(keep_params_nonnegative),
      OPTX_TRANSFORMATION(zero_nans),
      // dog.hpp
      OPTX_TRANSFORMATION(scale_by_dog, init_step),
      OPTX_TRANSFORMATION(scale_by_dowg),
      // factored.hpp
      OPTX_TRANSFORMATION(scale_by_factored_rms),
      OPTX_TRANSFORMATION(scale_by_sm3),
      // galore.hpp
      OPTX_TRANSFORMATION(scale_by_galore),
      // lbfgs.hpp
      OPTX_TRANSFORMATION(scale_by_lbfgs),
      // linesearch.hpp
      OPTX_TRANSFORMATION(scale_by_backtracking_linesearch, max_backtracking_steps),
      OPTX_TRANSFORMATION(scale_by_zoom_linesearch, max_linesearch_steps),
      // madgrad.hpp
      OPTX_TRANSFORMATION(scale_by_madgrad, learning_rate),
      // momentum.hpp
      OPTX_TRANSFORMATION(trace, decay),
      OPTX_TRANSFORMATION(ema, decay),
      // muon.hpp
      OPTX_TRANSFORMATION(scale_by_muon),
      OPTX_TRANSFORMATION(scale_by_shape),
      // noise.hpp
      OPTX_TRANSFORMATION(add_noise, eta, gamma),
      // normalize.hpp
      OPTX_TRANSFORMATION(centralize),
      OPTX_TRANSFORMATION(normalize_by_update_norm),
      OPTX_TRANSFORMATION(normalize),
      // normuon.hpp
      OPTX_TRANSFORMATION(scale_by_normuon),
      // norms.hpp
      OPTX_TRANSFORMATION(track_norms),
      // novograd.hpp
      OPTX_TRANSFORMATION(scale_by_novograd),
      // optimistic.hpp
      OPTX_TRANSFORMATION(scale_by_optimistic_gradient),
      // per_leaf_scale.hpp
      OPTX_TRANSFORMATION(layerwise_decay, layers, decay),
      OPTX_TRANSFORMATION(scale_per_leaf, factors),
      // plateau.hpp
      OPTX_TRANSFORMATION(reduce_on_plateau),
      // privacy.hpp
      OPTX_TRANSFORMATION(differentially_private_aggregate, l2_norm_clip, noise_multiplier),
      // rms.hpp
      OPTX_TRANSFORMATION(scale_by_rss),
      OPTX_TRANSFORMATION(scale_by_rms),
      OPTX_TRANSFORMATION(scale_by_stddev),
      OPTX_TRANSFORMATION(scale_by_adadelta),
      // scale.hpp
      OPTX_TRANSFORMATION(identity),
      OPTX_TRANSFORMATION(set_to_zero),
      make_recipe<GradientTransformation>(
          "scale", +[](double factor) { return scale(factor); }, "step_size"),
      OPTX_TRANSFORMATION(scale_by_schedule, step_size_fn),
      OPTX_TRANSFORMATION(scale_by_learning_rate, learning_rate = null),
      // schedule_free.hpp
      OPTX_TRANSFORMATION(schedule_free, inner, learning_rate),
      // shampoo.hpp
      OPTX_TRANSFORMATION(scale_by_shampoo),
      // sign.hpp
      OPTX_TRANSFORMATION(scale_by_sign),
      OPTX_TRANSFORMATION(scale_by_lion),
      OPTX_TRANSFORMATION(scale_by_rprop, learning_rate),
      // simplified_ademamix.hpp
      OPTX_TRANSFORMATION(scale_by_simplified_ademamix),
      // sophia.hpp
      OPTX_TRANSFORMATION(scale_by_sophia),
      // step_size.hpp
      OPTX_TRANSFORMATION(scale_by_polyak),
      OPTX_TRANSFORMATION(scale_by_distance_over_gradients),
      // tensorflow.hpp
      OPTX_TRANSFORMATION(scale_by_keras_adam),
      OPTX_TRANSFORMATION(scale_by_keras_rss),
      // trust_ratio.hpp
      OPTX_TRANSFORMATION(scale_by_trust_ratio),
      OPTX_TRANSFORMATION(scale_by_param_block_norm),
      OPTX_TRANSFORMATION(scale_by_param_block_rms),
      // weight_decay.hpp
      OPTX_TRANSFORMATION(add_decayed_weights, weight_decay = 0.0),
      OPTX_TRANSFORMATION(add_cautious_weight_decay, weight_decay = 0.0),
  };
}

}  // namespace optx::detail
