// The types of argument that users' registered functions can ask for.
#include "config/transformation_recipes.hpp"

namespace optx {

template <class T>
T RecipeArguments::get(std::string_view name) const {
  return block_->required<T>(name);
}

template <class T>
T RecipeArguments::get(std::string_view name, std::type_identity_t<T> fallback) const {
  block_->optional(name, fallback);
  return fallback;
}

#define OPTX_ARGUMENT_TYPE(...)                                                   \
  template __VA_ARGS__ RecipeArguments::get<__VA_ARGS__>(std::string_view) const; \
  template __VA_ARGS__ RecipeArguments::get<__VA_ARGS__>(std::string_view, __VA_ARGS__) const

OPTX_ARGUMENT_TYPE(bool);
OPTX_ARGUMENT_TYPE(int);
OPTX_ARGUMENT_TYPE(std::int64_t);
OPTX_ARGUMENT_TYPE(std::uint64_t);
OPTX_ARGUMENT_TYPE(double);
OPTX_ARGUMENT_TYPE(std::string);
OPTX_ARGUMENT_TYPE(Schedule);
OPTX_ARGUMENT_TYPE(ScalarOrSchedule);
OPTX_ARGUMENT_TYPE(DType);
OPTX_ARGUMENT_TYPE(GradientTransformation);
OPTX_ARGUMENT_TYPE(Mask);
OPTX_ARGUMENT_TYPE(PerLeaf<double>);
OPTX_ARGUMENT_TYPE(std::optional<double>);
OPTX_ARGUMENT_TYPE(std::optional<std::int64_t>);
OPTX_ARGUMENT_TYPE(std::optional<DType>);
OPTX_ARGUMENT_TYPE(std::optional<ScalarOrSchedule>);
OPTX_ARGUMENT_TYPE(std::vector<double>);
OPTX_ARGUMENT_TYPE(std::vector<std::int64_t>);
OPTX_ARGUMENT_TYPE(std::vector<std::string>);
OPTX_ARGUMENT_TYPE(std::vector<Schedule>);

}  // namespace optx
