#pragma once

#include <string>

#include "optx/state.hpp"

namespace optx::detail {

/// The end of the message for a file that lacks tensors of `state`: the option, if there is one, that puts
/// its leaves in other groups.
std::string restore_advice(const StateView& state);

}  // namespace optx::detail
