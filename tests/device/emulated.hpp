// The GPU's kernels, compiled for the CPU.
#pragma once

#include "device/launch.hpp"

namespace optx::test {

void emulate(const detail::device::PassLaunch& launch);
void emulate(const detail::device::TotalLaunch& launch);
void emulate(const detail::device::MoveLaunch& launch);

}  // namespace optx::test
