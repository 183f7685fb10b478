// Users' transformations, about which the engine knows only what they declare and what their `init` shows.
#pragma once

#include <map>

#include "compose/definition.hpp"

namespace optx::detail {

/// A call of `init` from within a user's own.
struct InnerInit {
  DefinitionPtr definition;
  /// The state's address stays if it is kept as a State.
  ErasedState state;
};

/// The inner transformations of the wrappers that declare none, as one outermost `init` found them.
struct InnerLinks {
  /// By the wrapper's number and the sum of its leaves' paths, and then in the order of for_each_part. An
  /// entry without a definition is no inner state itself.
  std::map<std::pair<std::uint64_t, PathHash>, std::vector<InnerInit>> parts;
};

/// Calls `visit` for a state and, unless that returns true, for the states inside it. It allocates nothing.
void for_each_part(ErasedState state, FunctionRef<bool(ErasedState)> visit);

/// Whether the state of a user's transformation is, or has as a field, that of another transformation.
bool holds_inner_state(const Definition& definition, ErasedState state);

/// Gives a state the values of an earlier copy of it, in its own memory wherever that still fits.
void put_back(ErasedState copy, ErasedState state);

/// Puts a scope's quantizing seed on a state's 8-bit tensors while it lives. A wrapper may step an inner
/// state with a call of `update`, which gets no scope.
class LentSeed {
 public:
  LentSeed(const Scope& scope, ErasedState state) : seed_(scope.quantizing_seed), state_(state) {
    mark(seed_);
  }
  LentSeed(const LentSeed&) = delete;
  ~LentSeed() { mark(0); }

 private:
  void mark(std::uint64_t seed) const;

  std::uint64_t seed_;
  ErasedState state_;
};

}  // namespace optx::detail
