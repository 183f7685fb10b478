// The recipes of transformations that contain others.
#include "config/transformation_recipes.hpp"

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
  };
}

}  // namespace optx::detail
