// What the combinators that keep their parts by name have in common.
#pragma once

#include "optx/chain.hpp"

namespace optx::detail {

/// A chain that errors and `describe` call `name`.
GradientTransformation chain_called(std::string name, std::vector<GradientTransformation> links);

void require_distinct(std::string_view function, std::string_view argument,
                      const std::vector<NamedTransformation>& links);
void require_names(const Updates& updates, const NamedStates& states,
                   const std::vector<NamedTransformation>& links);

}  // namespace optx::detail
