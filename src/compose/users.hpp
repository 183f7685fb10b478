#pragma once

#include "compose/definition.hpp"

namespace optx::detail {

/// Tells the user's `init` that is running, if one is, that it has called this one. `leaves` is a
/// fingerprint.
void note_init(const DefinitionPtr& definition, State& state, PathHash leaves);

/// Gives a state the values of an earlier copy of it, in its own memory wherever that still fits.
void put_back(ErasedState copy, ErasedState state);

}  // namespace optx::detail
