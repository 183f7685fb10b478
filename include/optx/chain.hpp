// Transformations one after another. However they nest, adjacent element-wise stages share a pass.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "optx/transformation.hpp"

namespace optx {
namespace detail {
/// `pack` moves the links' first states into the chain's.
DefinitionPtr define_chain(std::string name, std::vector<GradientTransformation> links,
                           State (*pack)(std::vector<State>&));

}  // namespace detail

/// Hands each link the updates of the one before. The state is a tuple of the links' states. Parameters and
/// extra arguments reach every link. An empty chain is the identity.
template <class... S>
Transformation<std::tuple<S...>> chain(const Transformation<S>&... links) {
  return Transformation<std::tuple<S...>>(
      detail::define_chain("chain", {links...}, [](std::vector<State>& states) {
        [[maybe_unused]] auto next = [each = states.data()]() mutable -> State& { return *each++; };
        return State(std::tuple<S...>{detail::take_state<S>(next())...});
      }));
}

/// A chain of links that are known only at run time. Reach their states with `state[i]`.
GradientTransformation chain(std::vector<GradientTransformation> links);

/// The state of each link, by its name.
using NamedStates = std::map<std::string, State, std::less<>>;

/// One link of a named_chain.
struct NamedTransformation {
  std::string name;
  GradientTransformation transformation;
};

/// A chain, in the order given, whose states are reached by name. A repeated name is an error.
///
///     named_chain({{"clip", clip(1.0)}, {"adam", adam(1e-3)}})
Transformation<NamedStates> named_chain(std::vector<NamedTransformation> links);

}  // namespace optx
