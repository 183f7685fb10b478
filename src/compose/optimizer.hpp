#pragma once

#include <string>
#include <vector>

#include "compose/definition.hpp"

namespace optx::detail {

using Links = std::vector<GradientTransformation>;

/// The chain of the links that `make` returns, known by `name` in errors, those about its arguments too.
GradientTransformation optimizer(const std::string& name, FunctionRef<Links()> make);

/// For an optimizer that was given no rate: multiplies the result of its link number `link` by
/// `factor(its state)`, unless `has_rate(what follows it)`. Its state stays that of `chain`.
GradientTransformation with_default_rate(const GradientTransformation& chain, std::size_t link,
                                         double (*factor)(const StateView&), bool Contents::*has_rate);

}  // namespace optx::detail
