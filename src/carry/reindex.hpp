// Copying values to new positions along some axes.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "optx/tensor.hpp"

namespace optx::detail {

/// For each axis, the old position of each new one, or -1; null for an axis that stays as it is.
using MovedAxes = std::array<const std::vector<std::int64_t>*, max_rank>;

/// Values that have no old position stay as they are. It converts between dtypes, and makes no whole copy of
/// either tensor. The caller has checked the indices, and vouches that `to` is writable.
void copy_reindexed(const TensorView& from, const TensorView& to, const MovedAxes& axes);

}  // namespace optx::detail
