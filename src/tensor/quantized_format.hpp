// The codes of 8-bit state. Only kernels include this.
//
// A float's level is the top bits of its magnitude: its exponent, and 3 bits of fraction, or 4 if it has no
// sign. A code above 0 stands for the level base + code. Floats are given as their bits.
#pragma once

#include "simd/host_device.hpp"
#include "tensor/quantized_kernels.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

/// In a base: the block's top code stands for NaN, and the one below it for infinity.
inline constexpr BlockBase kHasSpecials = 0x8000U;

/// `H` is a number or a vector of them, of at least 16 bits.
template <bool kSigned>
struct BlockFormat {
  using Bits = std::uint32_t;

  static constexpr Bits kSign = 0x80000000U;
  static constexpr Bits kInfinity = 0x7f800000U;
  static constexpr Bits kNaN = 0x7fc00000U;
  /// The bits of a float below its level.
  static constexpr int kDropped = kSigned ? 20 : 19;
  static constexpr std::uint16_t kTopCode = kSigned ? 127 : 255;
  static constexpr Bits kLargest = kInfinity - (1U << kDropped);
  /// In a block without signs, a negative value counts as larger than any other.
  static constexpr Bits kMagnitude = kSigned ? ~kSign : ~Bits{0};

  /// The upper 16 bits of a code's value. `base` is without kHasSpecials.
  template <class H>
  OPTX_HOST_DEVICE static H high_half(H code, BlockBase base) {
    const H size = kSigned ? code & kTopCode : code;
    const H magnitude = size == 0 ? H{} : (size + base) << (kDropped - 16);
    return kSigned ? magnitude | (code ^ size) << 8 : magnitude;
  }

  /// The reverse, for a value that has been rounded.
  template <class H>
  OPTX_HOST_DEVICE static H code_of(H high, H base) {
    const H level = (kSigned ? high & 0x7fff : high) >> (kDropped - 16);
    if constexpr (kSigned) {
      return ((level > base ? level : base) - base) | high >> 15 << 7;
    } else {
      // A step is divided by this, so a value below the block's range must not become 0.
      const H least = base + 1;
      return level == 0 ? H{} : (level > least ? level : least) - base;
    }
  }

  /// Without kHasSpecials, for a block whose largest finite magnitude is this.
  OPTX_HOST_DEVICE static BlockBase base_for(Bits largest, bool has_specials) {
    const Bits top = (largest + (1U << kDropped) - 1) >> kDropped;
    const Bits top_code = kTopCode - (has_specials ? 2 : 0);
    return static_cast<BlockBase>(top > top_code ? top - top_code : 0);
  }

  /// A value is rounded by adding `spread(its place) ^ offset(random numbers)`, with a spread of 0 if they
  /// are not random. The multiples of the golden ratio are spread evenly.
  OPTX_HOST_DEVICE static constexpr Bits spread(Bits place) { return place * 0x9e3779b9U >> (32 - kDropped); }
  OPTX_HOST_DEVICE static Bits offset(BlockRng rng) {
    return (rng.is_random ? rng.bits : Bits{kSign}) >> (32 - kDropped);
  }

  /// 0 for an ordinary value. The others are kept out of the base, so that they stay what they are and spoil
  /// no other value.
  OPTX_HOST_DEVICE static std::uint8_t special_code(Bits value) {
    const Bits magnitude = value & ~kSign;
    if (magnitude > kInfinity || (!kSigned && value > kSign)) return kTopCode;
    return static_cast<std::uint8_t>(magnitude == kInfinity ? (kTopCode - 1) | (value & kSign) >> 24 : 0);
  }
  /// What stands in for a value while its block is coded.
  OPTX_HOST_DEVICE static Bits finite_part(Bits value) {
    const Bits magnitude = value & ~kSign;
    if (special_code(value) != 0) return 0;
    return (magnitude < kLargest ? magnitude : Bits{kLargest}) | (kSigned ? value & kSign : 0);
  }
  /// Of a code in a block that has specials; 0 for an ordinary one.
  OPTX_HOST_DEVICE static Bits special_value(Bits code) {
    const Bits size = code & kTopCode;
    return size == kTopCode ? Bits{kNaN} : size == kTopCode - 1 ? kInfinity | (code ^ size) << 24 : 0;
  }
};

}  // namespace optx::detail::OPTX_KERNEL_ISA
