// Keeping an optimizer's moments in 8 bits.
#pragma once

#include <cstdint>

#include "optx/per_leaf.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct QuantizedStateOptions {
  Mask mask = true;              ///< The leaves whose moments are narrowed.
  std::int64_t min_size = 4096;  ///< Leaves with fewer values keep theirs as they are.
  std::int64_t key = 0;          ///< The seed. A run repeats for one seed on any number of threads.
  OPTX_FIELDS(mask, min_size, key)
};

struct QuantizedState {
  std::int64_t count = 0;
  State inner_state{};
  LeafValues<bool> mask{};
  OPTX_STATE(QuantizedState, holds::auxiliary(holds::optional(holds::call_count(count))),
             holds::transparent(inner_state))
};

/// Stores the moving averages of `inner`, those that it makes with `average_like`, in a byte a value with a
/// scale for each block of 128 (after Dettmers et al. 2021, arXiv:2110.02861). A step computes as before, in
/// the same passes, and rounds them stochastically. `init` refuses an `inner` that has none.
/// A checkpoint made with or without this wrapper can be restored either way.
Transformation<QuantizedState> quantized_state(const GradientTransformation& inner,
                                               const QuantizedStateOptions& options = {});

}  // namespace optx
