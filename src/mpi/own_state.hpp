// State that differs from rank to rank, because its stage stands outside data_parallel, as an accumulator
// may.
//
// A file has the ranks' mean under the tensor's name, which suits any number of ranks, and each rank's own
// values as "ranks/COUNT/RANK/NAME", which give the same ranks the same bits.
#pragma once

#include <list>

#include "checkpoint/contents.hpp"
#include "io/safetensors/archive.hpp"
#include "mpi/ranks.hpp"

namespace optx::detail {

/// Changes and adds to what this rank is about to save of `state`. The result holds the means.
[[nodiscard]] std::list<Tensor> add_own_state(const Ranks& ranks, const StateView& state,
                                              FileContents& contents);

/// The memory of `state` for which the file has this rank's own values, with those values.
std::vector<std::pair<TensorView, Tensor>> load_own_state(const Ranks& ranks, const StateView& state,
                                                          const Archive& archive);

}  // namespace optx::detail
