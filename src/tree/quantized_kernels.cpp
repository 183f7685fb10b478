// Compiled once for each instruction set; see engine/rule.hpp for what that forbids.
//
// A float's level is the top bits of its magnitude: its exponent, and 3 bits of fraction, or 4 if it has no
// sign. A code above 0 stands for the level base + code. Levels fit in 16 bits, so a vector holds twice as
// many of them as of floats.
#include "tree/quantized_kernels.hpp"

#include "optx/detail/tile.hpp"
#include "tree/simd_packing.hpp"

namespace optx::detail {
namespace {

using namespace OPTX_KERNEL_ISA::packing;

constexpr U32 kSign = 0x80000000U;
constexpr U32 kInfinity = 0x7f800000U;
constexpr U32 kNaN = 0x7fc00000U;
/// In a base: the block's top code stands for NaN, and the one below it for infinity.
constexpr U16 kHasSpecials = 0x8000U;

/// For each place in a block, what makes its dice differ from the others'.
struct Pattern {
  alignas(kLineBytes) U32 bits[kQuantizedBlock];
};

/// The multiples of the golden ratio, which are spread evenly.
constexpr Pattern spread_over(int bits) {
  Pattern pattern{};
  for (U32 i = 0; i < kQuantizedBlock; ++i) pattern.bits[i] = i * 0x9e3779b9U >> (32 - bits);
  return pattern;
}

template <bool kSigned, std::size_t kCount>
struct Coder {
  /// The bits of a float below its level.
  static constexpr int kDropped = kSigned ? 20 : 19;
  static constexpr U16 kTopCode = kSigned ? 127 : 255;
  static constexpr U32 kLargest = kInfinity - (1U << kDropped);
  static constexpr Pattern kSpread = spread_over(kDropped);
  static constexpr Pattern kEven{};

  static void decode(const U8* codes, U16 base, float* out) {
    const U16 below = base & ~kHasSpecials;
    const auto high_half = [=](Halves code) {
      const Halves size = kSigned ? code & kTopCode : code;
      const Halves magnitude = size == 0 ? Halves{} : (size + below) << (kDropped - 16);
      return kSigned ? magnitude | (code ^ size) << 8 : magnitude;
    };
    for (std::size_t i = 0; i < kCount; i += kBytes) unpack(codes + i, out + i, high_half);
    if (base != below) decode_specials(codes, out);
  }

  static U16 encode(const float* in, BlockDice dice, U8* codes) {
    const U32 largest = largest_of(in);
    return largest <= kLargest ? encode_ordinary(in, largest, kTopCode, dice, codes)
                               : encode_unusual(in, dice, codes);
  }

 private:
  [[gnu::noinline]] static void decode_specials(const U8* codes, float* out) {
    for (std::size_t i = 0; i < kCount; ++i) {
      const U16 size = codes[i] & kTopCode;
      if (size >= kTopCode - 1)
        out[i] =
            __builtin_bit_cast(float, size == kTopCode ? kNaN : kInfinity | (size != codes[i] ? kSign : 0));
    }
  }

  /// As bits. In a block without signs, a negative value counts as larger than any other.
  static U32 largest_of(const float* in) {
    Words largest{};
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kCount; i += kBytes / 4) {
      const Words magnitude = load<Words>(in + i) & (kSigned ? ~kSign : ~U32{0});
      largest = magnitude > largest ? magnitude : largest;
    }
    return largest_lane(largest);
  }

  static U16 encode_ordinary(const float* in, U32 largest, U16 top_code, BlockDice dice, U8* codes) {
    const U16 top = (largest + (1U << kDropped) - 1) >> kDropped;
    const U16 base = top > top_code ? top - top_code : 0;
    const U32* const pattern = dice.is_random ? kSpread.bits : kEven.bits;
    const U32 offset = (dice.is_random ? dice.bits : kSign) >> (32 - kDropped);
    const auto rounded = [&](std::size_t i) {
      return load<Words>(in + i) + (load<Words>(pattern + i) ^ offset);
    };
    const auto code_of = [bases = Halves{} + base](Halves high) {
      const Halves level = (kSigned ? high & 0x7fff : high) >> (kDropped - 16);
      if constexpr (kSigned) {
        return ((level > bases ? level : bases) - bases) | high >> 15 << 7;
      } else {
        // A step is divided by this, so a value below the block's range must not become 0.
        const Halves least = bases + 1;
        return level == 0 ? Halves{} : (level > least ? level : least) - bases;
      }
    };
    for (std::size_t i = 0; i < kCount; i += kBytes) pack(i, rounded, code_of, codes + i);
    return base;
  }

  /// Keeps what is not finite out of the base, so that it stays what it is and spoils no other value.
  [[gnu::noinline]] static U16 encode_unusual(const float* in, BlockDice dice, U8* codes) {
    float finite[kCount] = {};
    U8 specials[kCount] = {};
    bool has_specials = false;
    for (std::size_t i = 0; i < kCount; ++i) {
      const U32 sign = load<U32>(in + i) & kSign;
      const U32 magnitude = load<U32>(in + i) & ~kSign;
      if (magnitude > kInfinity || (!kSigned && sign != 0 && magnitude != 0)) {
        specials[i] = kTopCode;
      } else if (magnitude == kInfinity) {
        specials[i] = (kTopCode - 1) | sign >> 24;
      } else {
        finite[i] =
            __builtin_bit_cast(float, (magnitude < kLargest ? magnitude : kLargest) | (kSigned ? sign : 0));
      }
      has_specials = has_specials || specials[i] != 0;
    }
    const U16 base =
        encode_ordinary(finite, largest_of(finite), kTopCode - (has_specials ? 2 : 0), dice, codes);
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
[[gnu::noinline]] BlockBase encode_padded(const float* in, std::size_t count, BlockDice dice, U8* codes) {
  if (count == kCount) return Coder<kSigned, kCount>::encode(in, dice, codes);
  float padded[kCount] = {};
  U8 all[kCount];
  __builtin_memcpy(padded, in, count * sizeof(float));
  const BlockBase base = Coder<kSigned, kCount>::encode(padded, dice, all);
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
[[gnu::flatten]] BlockBase encode(const float* in, std::size_t count, BlockDice dice, U8* codes) {
  if (count <= kQuantizedBlock / 2)
    return encode_padded<kSigned, kQuantizedBlock / 2>(in, count, dice, codes);
  if (count < kQuantizedBlock) return encode_padded<kSigned, kQuantizedBlock>(in, count, dice, codes);
  return Coder<kSigned, kQuantizedBlock>::encode(in, dice, codes);
}

}  // namespace

template <bool kSigned, Isa kIsa>
BlockKernels block_kernels_for() {
  return {&decode<kSigned>, &encode<kSigned>};
}

template BlockKernels block_kernels_for<false, Isa::OPTX_KERNEL_ISA>();
template BlockKernels block_kernels_for<true, Isa::OPTX_KERNEL_ISA>();

}  // namespace optx::detail
