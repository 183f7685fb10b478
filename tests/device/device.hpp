// The device that these tests run on. One program has the guarded one, and another a real GPU.
#pragma once

#include "optx/state.hpp"
#include "optx/tree_math.hpp"

namespace optx::test {

Device gpu();

inline Tree on_cpu(const TreeView& tree) { return to(tree, Device::cpu()); }
inline State on_cpu(const State& state) { return to(state, Device::cpu()); }

}  // namespace optx::test
