// The recipes of named optimizers, grouped by header.
#include "config/transformation_recipes.hpp"
#include "optx/optx.hpp"

namespace optx::detail {

TransformationRecipes optimizer_recipes() {
  return {
      // adam.hpp
      OPTX_TRANSFORMATION(adam, learning_rate),
      OPTX_TRANSFORMATION(adamw, learning_rate),
      OPTX_TRANSFORMATION(nadam, learning_rate),
      OPTX_TRANSFORMATION(nadamw, learning_rate),
      OPTX_TRANSFORMATION(lamb, learning_rate),
      OPTX_TRANSFORMATION(optimistic_adam_v2, learning_rate),
      // adam_variants.hpp
      OPTX_TRANSFORMATION(adabelief, learning_rate),
      OPTX_TRANSFORMATION(adamax, learning_rate),
      OPTX_TRANSFORMATION(adamaxw, learning_rate),
      OPTX_TRANSFORMATION(adan, learning_rate),
      OPTX_TRANSFORMATION(ademamix, learning_rate),
      OPTX_TRANSFORMATION(adopt, learning_rate),
      OPTX_TRANSFORMATION(amsgrad, learning_rate),
      OPTX_TRANSFORMATION(radam, learning_rate),
      OPTX_TRANSFORMATION(yogi, learning_rate),
      // dadapt.hpp
      OPTX_TRANSFORMATION(dadapt_adamw, learning_rate = 1.0),
      // factored.hpp
      OPTX_TRANSFORMATION(adafactor, learning_rate = null),
      OPTX_TRANSFORMATION(sm3, learning_rate),
      // layerwise.hpp
      OPTX_TRANSFORMATION(lars, learning_rate),
      OPTX_TRANSFORMATION(fromage, learning_rate),
      OPTX_TRANSFORMATION(novograd, learning_rate),
      // lbfgs.hpp
      OPTX_TRANSFORMATION(lbfgs, learning_rate = null),
      // momo.hpp
      OPTX_TRANSFORMATION(momo, learning_rate = 1.0),
      OPTX_TRANSFORMATION(momo_adam, learning_rate = 0.01),
      // muon.hpp
      OPTX_TRANSFORMATION(muon, learning_rate),
      OPTX_TRANSFORMATION(normuon, learning_rate),
      // prodigy.hpp
      OPTX_TRANSFORMATION(prodigy, learning_rate = 1.0),
      // rms.hpp
      OPTX_TRANSFORMATION(adagrad, learning_rate),
      OPTX_TRANSFORMATION(adadelta, learning_rate = null),
      OPTX_TRANSFORMATION(rmsprop, learning_rate),
      // schedule_free.hpp
      OPTX_TRANSFORMATION(schedule_free_sgd, learning_rate = 1.0),
      OPTX_TRANSFORMATION(schedule_free_adamw, learning_rate = 0.0025),
      // sgd.hpp
      OPTX_TRANSFORMATION(sgd, learning_rate),
      OPTX_TRANSFORMATION(noisy_sgd, learning_rate),
      OPTX_TRANSFORMATION(polyak_sgd),
      OPTX_TRANSFORMATION(optimistic_gradient_descent, learning_rate),
      // shampoo.hpp
      OPTX_TRANSFORMATION(shampoo, learning_rate),
      // sign.hpp
      OPTX_TRANSFORMATION(sign_sgd, learning_rate),
      OPTX_TRANSFORMATION(signum, learning_rate),
      OPTX_TRANSFORMATION(lion, learning_rate),
      OPTX_TRANSFORMATION(rprop, learning_rate),
      // soap.hpp
      OPTX_TRANSFORMATION(soap, learning_rate),
      // Those that are declared beside their stage
      OPTX_TRANSFORMATION(acprop, learning_rate),
      OPTX_TRANSFORMATION(cocob, learning_rate = 1.0),
      OPTX_TRANSFORMATION(dog, learning_rate = 1.0),
      OPTX_TRANSFORMATION(dowg, learning_rate = 1.0),
      OPTX_TRANSFORMATION(dpsgd, learning_rate, l2_norm_clip, noise_multiplier, seed = null),
      OPTX_TRANSFORMATION(galore, learning_rate),
      OPTX_TRANSFORMATION(madgrad, learning_rate),
      OPTX_TRANSFORMATION(simplified_ademamix, learning_rate),
      OPTX_TRANSFORMATION(sophia, learning_rate),
  };
}

}  // namespace optx::detail
