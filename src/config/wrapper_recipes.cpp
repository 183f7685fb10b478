// The recipes of transformations that contain others.
#include "config/transformation_recipes.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "optx/wrappers/cautious.hpp"
#include "optx/wrappers/conditional.hpp"
#include "optx/wrappers/embeddings.hpp"
#include "optx/wrappers/lookahead.hpp"
#include "optx/wrappers/mechanize.hpp"
#include "optx/wrappers/precision.hpp"
#include "optx/wrappers/quantized_state.hpp"
#include "optx/wrappers/sam.hpp"

namespace optx::detail {
namespace {

GradientTransformation read_chain(const ConfigInput& links, ConfigNode& resolved) {
  return chain(Reader<std::vector<GradientTransformation>>::read(links, resolved));
}

GradientTransformation read_named_chain(const ConfigInput& links, ConfigNode& resolved) {
  return named_chain(Reader<std::vector<NamedTransformation>>::read(links, resolved));
}

}  // namespace

TransformationRecipes wrapper_recipes() {
  return {
      {"chain", read_chain},
      {"named_chain", read_named_chain},
      // Subsets of the leaves
      OPTX_TRANSFORMATION(freeze, mask),
      OPTX_TRANSFORMATION(masked, inner, mask),
      OPTX_TRANSFORMATION(multi_transform, transforms, param_labels),
      OPTX_TRANSFORMATION(partition, transforms, param_labels),
      OPTX_TRANSFORMATION(selective_transform, inner, freeze_mask),
      // When to step
      OPTX_TRANSFORMATION(apply_every, k = 1),
      OPTX_TRANSFORMATION(apply_if_finite, inner, max_consecutive_errors),
      OPTX_TRANSFORMATION(lookahead, inner, sync_period, slow_step_size),
      OPTX_TRANSFORMATION(multi_steps, inner, every_k_schedule),
      // Which parts of a step to take
      OPTX_TRANSFORMATION(cautious, inner),
      // How far to step, and from where
      OPTX_TRANSFORMATION(mechanize, base_optimizer),
      OPTX_TRANSFORMATION(sam, optimizer, adv_optimizer),
      // Embedding tables
      OPTX_TRANSFORMATION(clip_variables, inner, axes, max_norm),
      OPTX_TRANSFORMATION(lazy_rows, inner),
      // Half precision
      OPTX_TRANSFORMATION(dynamic_loss_scale, inner),
      OPTX_TRANSFORMATION(master_weights, inner),
      OPTX_TRANSFORMATION(stochastic_rounding, inner),
      // Memory
      OPTX_TRANSFORMATION(quantized_state, inner),
  };
}

}  // namespace optx::detail
