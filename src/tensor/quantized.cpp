#include "tensor/quantized.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace optx::detail {
namespace {

/// Calls `visit(block, its codes, where its base lies, first, count)` for each block's part of the range.
template <class Visit>
void for_each_block(const TensorView& tensor, std::size_t first, std::size_t count, Visit visit) {
  if (count == 0) return;
  auto* const codes = static_cast<std::uint8_t*>(const_cast<void*>(tensor.data()));
  std::uint8_t* const bases = codes + tensor.size();
  const Blocks blocks = blocks_of(tensor.dtype(), tensor.shape());
  for (const std::size_t end = first + count; first < end;) {
    const QuantizedBlock block = blocks.at(first);
    const std::size_t part = std::min(end, block.end) - first;
    visit(block, codes + block.begin, bases + block.index * sizeof(BlockBase), first, part);
    first += part;
  }
}

BlockBase base_at(const std::uint8_t* bytes) {
  BlockBase base = 0;
  std::memcpy(&base, bytes, sizeof(base));
  return base;
}

const BlockKernels& kernels_of(DType dtype) {
  static const std::array<BlockKernels, 2> kernels = for_active_isa([]<Isa kIsa>() {
    return std::array{block_kernels_for<false, kIsa>(), block_kernels_for<true, kIsa>()};
  });
  return kernels[has_signs(dtype) ? 1 : 0];
}

}  // namespace

std::size_t quantized_bytes(DType dtype, const Shape& shape) {
  if (shape.count() == 0) return 0;
  return shape.count() + (blocks_of(dtype, shape).at(shape.count() - 1).index + 1) * sizeof(BlockBase);
}

[[gnu::flatten]] void decode(const TensorView& tensor, std::size_t first, std::size_t count, float* out) {
  const BlockKernels& kernels = kernels_of(tensor.dtype());
  for_each_block(tensor, first, count,
                 [&](const QuantizedBlock& block, const std::uint8_t* codes, const std::uint8_t* base,
                     std::size_t from, std::size_t part) {
                   kernels.decode(codes + (from - block.begin), part, base_at(base), out + (from - first));
                 });
}

[[gnu::flatten]] void encode(const TensorView& tensor, std::size_t first, std::size_t count, const float* in,
                             std::uint64_t seed) {
  const BlockKernels& kernels = kernels_of(tensor.dtype());
  for_each_block(tensor, first, count,
                 [&](const QuantizedBlock& block, std::uint8_t* codes, std::uint8_t* base, std::size_t from,
                     std::size_t part) {
                   const std::size_t size = block.end - block.begin;
                   const float* values = in + (from - first);
                   float merged[kQuantizedBlock];
                   if (part < size) {
                     kernels.decode(codes, size, base_at(base), merged);
                     std::copy_n(values, part, merged + (from - block.begin));
                     values = merged;
                   }
                   const BlockBase next = kernels.encode(values, size, rng_at(seed, from), codes);
                   std::memcpy(base, &next, sizeof(next));
                 });
}

}  // namespace optx::detail
