// Making sure that the ranks' copies of the model stay one model.
#pragma once

#include "compose/definition.hpp"
#include "mpi/ranks.hpp"

namespace optx::detail {

/// A hash of `count` values from row-major position `first` on, or of as many as there are. It is never 0.
std::uint64_t digest_of(const TensorView& tensor, std::size_t first = 0, std::size_t count = SIZE_MAX);

/// Compares all the values of the parameters that have a gradient on some rank. The others, such as batch
/// norm's statistics, may differ.
void require_same_start(const Ranks& ranks, const Scope& scope);

/// The ranks of a data_parallel.
std::shared_ptr<const Peers> peers_of(const Ranks& ranks);

}  // namespace optx::detail
