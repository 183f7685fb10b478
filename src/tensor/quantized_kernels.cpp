// Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
//
// Levels fit in 16 bits, so a vector holds twice as many of them as of floats.
#include "tensor/quantized_kernels.hpp"

#include "optx/detail/tile.hpp"
#include "simd/simd_packing.hpp"
#include "tensor/quantized_format.hpp"

namespace optx::detail {
namespace {

using namespace OPTX_KERNEL_ISA::packing;

using OPTX_KERNEL_ISA::kHasSpecials;

/// For each place in a block, what makes its random numbers differ from the others'.
struct Pattern {
  alignas(kLineBytes) U32 bits[kQuantizedBlock];
};

template <bool kSigned, std::size_t kCount>
struct Coder {
  using Format = OPTX_KERNEL_ISA::BlockFormat<kSigned>;
  static constexpr Pattern kSpread = [] {
    Pattern pattern{};
    for (U32 i = 0; i < kQuantizedBlock; ++i) pattern.bits[i] = Format::spread(i);
    return pattern;
  }();
  static constexpr Pattern kEven{};

  static void decode(const U8* codes, U16 base, float* out) {
    const U16 below = base & ~kHasSpecials;
    for (std::size_t i = 0; i < kCount; i += kBytes)
      unpack(codes + i, out + i, [=](Halves code) { return Format::high_half(code, below); });
    if (base != below) decode_specials(codes, out);
  }

  static U16 encode(const float* in, BlockRng rng, U8* codes) {
    const U32 largest = largest_of(in);
    return largest <= Format::kLargest ? encode_ordinary(in, Format::base_for(largest, false), rng, codes)
                                       : encode_unusual(in, rng, codes);
  }

 private:
  [[gnu::noinline]] static void decode_specials(const U8* codes, float* out) {
    for (std::size_t i = 0; i < kCount; ++i) {
      if (const U32 special = Format::special_value(codes[i])) out[i] = __builtin_bit_cast(float, special);
    }
  }

  static U32 largest_of(const float* in) {
    Words largest{};
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kCount; i += kBytes / 4) {
      const Words magnitude = load<Words>(in + i) & Format::kMagnitude;
      largest = magnitude > largest ? magnitude : largest;
    }
    return largest_lane(largest);
  }

  static U16 encode_ordinary(const float* in, U16 base, BlockRng rng, U8* codes) {
    const U32* const pattern = rng.is_random ? kSpread.bits : kEven.bits;
    const U32 offset = Format::offset(rng);
    const auto rounded = [&](std::size_t i) {
      return load<Words>(in + i) + (load<Words>(pattern + i) ^ offset);
    };
    const auto code_of = [bases = Halves{} + base](Halves high) { return Format::code_of(high, bases); };
    for (std::size_t i = 0; i < kCount; i += kBytes) pack(i, rounded, code_of, codes + i);
    return base;
  }

  [[gnu::noinline]] static U16 encode_unusual(const float* in, BlockRng rng, U8* codes) {
    float finite[kCount] = {};
    U8 specials[kCount] = {};
    bool has_specials = false;
    for (std::size_t i = 0; i < kCount; ++i) {
      specials[i] = Format::special_code(load<U32>(in + i));
      finite[i] = __builtin_bit_cast(float, Format::finite_part(load<U32>(in + i)));
      has_specials = has_specials || specials[i] != 0;
    }
    const U16 base = encode_ordinary(finite, Format::base_for(largest_of(finite), has_specials), rng, codes);
    for (std::size_t i = 0; i < kCount; ++i) codes[i] = specials[i] != 0 ? specials[i] : codes[i];
    return has_specials ? base | kHasSpecials : base;
  }
};

// A ragged block is padded with zeros to a half or a whole one.

template <bool kSigned, std::size_t kCount>
[[gnu::noinline]] void decode_padded(const U8* codes, std::size_t count, BlockBase base, float* out) {
  if (count == kCount) return Coder<kSigned, kCount>::decode(codes, base, out);
  U8 padded[kCount] = {};
  float values[kCount];
  __builtin_memcpy(padded, codes, count);
  Coder<kSigned, kCount>::decode(padded, base, values);
  __builtin_memcpy(out, values, count * sizeof(float));
}

template <bool kSigned, std::size_t kCount>
[[gnu::noinline]] BlockBase encode_padded(const float* in, std::size_t count, BlockRng rng, U8* codes) {
  if (count == kCount) return Coder<kSigned, kCount>::encode(in, rng, codes);
  float padded[kCount] = {};
  U8 all[kCount];
  __builtin_memcpy(padded, in, count * sizeof(float));
  const BlockBase base = Coder<kSigned, kCount>::encode(padded, rng, all);
  __builtin_memcpy(codes, all, count);
  return base;
}

template <bool kSigned>
[[gnu::flatten]] void decode(const U8* codes, std::size_t count, BlockBase base, float* out) {
  if (count <= kQuantizedBlock / 2)
    return decode_padded<kSigned, kQuantizedBlock / 2>(codes, count, base, out);
  if (count < kQuantizedBlock) return decode_padded<kSigned, kQuantizedBlock>(codes, count, base, out);
  for (std::size_t line = 0; line < kQuantizedBlock; line += kLineBytes)
    prefetch_at(codes, line + kPrefetchBytes);
  Coder<kSigned, kQuantizedBlock>::decode(codes, base, out);
}

template <bool kSigned>
[[gnu::flatten]] BlockBase encode(const float* in, std::size_t count, BlockRng rng, U8* codes) {
  if (count <= kQuantizedBlock / 2) return encode_padded<kSigned, kQuantizedBlock / 2>(in, count, rng, codes);
  if (count < kQuantizedBlock) return encode_padded<kSigned, kQuantizedBlock>(in, count, rng, codes);
  return Coder<kSigned, kQuantizedBlock>::encode(in, rng, codes);
}

}  // namespace

template <bool kSigned, Isa kIsa>
BlockKernels block_kernels_for() {
  return {&decode<kSigned>, &encode<kSigned>};
}

template BlockKernels block_kernels_for<false, Isa::OPTX_KERNEL_ISA>();
template BlockKernels block_kernels_for<true, Isa::OPTX_KERNEL_ISA>();

}  // namespace optx::detail
