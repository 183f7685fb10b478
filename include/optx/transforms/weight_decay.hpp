#pragma once

#include <cstdint>

#include "optx/per_leaf.hpp"
#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

struct AddDecayedWeightsOptions {
  Mask mask = true;  ///< The leaves that decay.
  OPTX_FIELDS(mask)
};

struct AddDecayedWeightsState {
  std::int64_t count = 0;
  LeafValues<bool> mask{};
  OPTX_STATE(AddDecayedWeightsState, holds::call_count(count))
};

/// u = g + weight_decay p. After an adaptive stage this is decoupled decay (Loshchilov and Hutter 2017,
/// arXiv:1711.05101); before one it is an L2 penalty. A constant must not be negative. Needs `params`.
Transformation<AddDecayedWeightsState> add_decayed_weights(const ScalarOrSchedule& weight_decay = 0.0,
                                                           const AddDecayedWeightsOptions& options = {});

/// add_decayed_weights where g and p have the same sign or one is 0, and u = g elsewhere (Chen et al. 2025,
/// arXiv:2510.12402). So the decay never pulls against the step. Needs `params`.
Transformation<AddDecayedWeightsState> add_cautious_weight_decay(
    const ScalarOrSchedule& weight_decay = 0.0, const AddDecayedWeightsOptions& options = {});

}  // namespace optx
