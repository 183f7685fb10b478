#pragma once

#include <string>
#include <vector>

#include "optx/transformation.hpp"

namespace optx::detail {

using Links = std::vector<GradientTransformation>;

/// The chain of the links that `make` returns, known by `name` in errors, those about its arguments too.
GradientTransformation optimizer(const std::string& name, FunctionRef<Links()> make);

}  // namespace optx::detail
