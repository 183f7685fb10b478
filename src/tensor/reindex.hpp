// Copying values to new positions along some axes.
#pragma once

#include "tensor/devices.hpp"

namespace optx::detail {

/// Values that have no old position stay as they are. It converts between dtypes, and on the CPU makes no
/// whole copy of either tensor. The caller has checked the indices, and vouches that `to` is writable.
void copy_reindexed(const TensorView& from, const TensorView& to, const MovedAxes& axes);

}  // namespace optx::detail
