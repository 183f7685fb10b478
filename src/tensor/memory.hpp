// Memory for arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "optx/tensor.hpp"

namespace optx::detail {

/// Uninitialised memory, aligned to a cache line.
std::shared_ptr<void> allocate(std::size_t bytes);

/// Zeros in pages of their own, each of which takes memory only once it is written.
std::shared_ptr<void> allocate_untouched_zeros(std::size_t bytes);
/// Makes the whole of such an allocation untouched zeros again.
void forget_pages(void* data, std::size_t bytes);

/// An uninitialised tensor whose memory is kept for the next such tensor when it dies. A loop that makes a
/// tree each step otherwise spends most of its time in page faults. What is kept and what is in use together
/// never exceed the most that was in use at once. A GPU has a pool of its own.
Tensor recycled_tensor(DType dtype, const Shape& shape, Device device);

void release_recycled();

/// What a tensor of a state notes about itself. Views of the whole tensor have the notes too.
struct TensorNotes {
  /// The memory came from allocate_untouched_zeros, for a parameter that is frozen.
  static bool& untouched(Tensor& tensor) { return tensor.memory_.untouched_; }
  static bool untouched(const TensorView& tensor) { return tensor.untouched_; }
  /// Not 0 while a LentSeed lets quantized values be stepped by a call of their own.
  static std::uint64_t& seed(Tensor& tensor) { return tensor.memory_.rounding_seed_; }
  static std::uint64_t seed(const TensorView& tensor) { return tensor.rounding_seed_; }
};

}  // namespace optx::detail
