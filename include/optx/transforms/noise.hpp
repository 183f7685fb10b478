#pragma once

#include <cstdint>

#include "optx/transformation.hpp"

namespace optx {

struct AddNoiseOptions {
  std::int64_t key = 0;  ///< The seed. The numbers drawn are not JAX's.
  OPTX_FIELDS(key)
};

struct AddNoiseState {
  std::int64_t count = 0;
  std::int64_t rng_key = 0;  ///< The seed, so that a restored run draws the same noise.
  OPTX_STATE(AddNoiseState, holds::call_count(count), rng_key)
};

/// Adds Gaussian noise of variance eta / t^gamma at step t, from 1 (Neelakantan et al. 2015,
/// arXiv:1511.06807). A run repeats for a seed, so for privacy use differentially_private_aggregate. Two
/// stages draw different noise, and so do MPI's ranks before their gradients are averaged.
Transformation<AddNoiseState> add_noise(double eta, double gamma, const AddNoiseOptions& options = {});

}  // namespace optx
