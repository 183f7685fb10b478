// A master weight as a half-typed parameter and an integer correction.
//
// Both work on ordinals: integers that grow with the value, and in which neighbouring halves are 2^16 apart
// for bf16 and 2^13 for f16. So a correction that runs over carries into the parameter, whatever the
// exponent.
#pragma once

#include "engine/rules.hpp"
#include "simd/simd_rng.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

using Integers = Vector<std::int32_t>;

OPTX_HOST_DEVICE inline Words shift_keeping_sign(Words x, int bits) {
  return same_bits<Words>(same_bits<Integers>(x) >> bits);
}
OPTX_HOST_DEVICE inline Words words_of(Wide<float> whole) {
  return same_bits<Words>(converted<Integers>(same_bits<Vector<float>>(whole)));
}
OPTX_HOST_DEVICE inline Wide<float> floats_of(Words whole) {
  return same_bits<Wide<float>>(converted<Vector<float>>(same_bits<Integers>(whole)));
}

class Ordinals {
 public:
  OPTX_HOST_DEVICE explicit Ordinals(CorrectionFormat format)
      : is_f16(format.param == DType::f16),
        below_half(is_f16 ? 13 : 16),
        below_correction(format.correction == DType::i8 ? below_half - 8 : 0) {}

  OPTX_HOST_DEVICE Words of(Wide<float> x) const {
    Words size = same_bits<Words>(abs(x));
    if (is_f16) {
      const auto even = same_bits<Wide<float>>(same_bits<Words>(abs(x) + 0x1p-14) - (1U << 23));
      size = same_bits<Words>(where(abs(x) < 0x1p-14, even, abs(x))) - kF16Bias;
    }
    const Words sign = shift_keeping_sign(same_bits<Words>(x), 31);
    return (size ^ sign) - sign;
  }

  OPTX_HOST_DEVICE Wide<float> value(Words ordinal) const {
    const Words sign = shift_keeping_sign(ordinal, 31);
    const Words size = (ordinal ^ sign) - sign;
    auto magnitude = same_bits<Wide<float>>(size + (is_f16 ? kF16Bias : 0));
    if (is_f16) magnitude = where(magnitude < 0x1p-14, magnitude + magnitude - 0x1p-14, magnitude);
    return same_bits<Wide<float>>(same_bits<Words>(magnitude) | sign << 31);
  }

  /// Below 2^-14 its values are evenly spaced.
  bool is_f16;
  /// The bits of an ordinal that the parameter lacks, and those that its correction lacks too.
  int below_half;
  int below_correction;

 private:
  /// The difference between the exponents of f32 and f16.
  static constexpr std::uint32_t kF16Bias = 112U << 23;
};

OPTX_HOST_DEVICE inline Wide<float> join_correction(Wide<float> param, Wide<float> correction,
                                                    CorrectionFormat format) {
  const Ordinals ordinals(format);
  const Words sum = ordinals.of(param) + (words_of(correction) << ordinals.below_correction);
  return where(abs(param) < __builtin_inf(), ordinals.value(sum), param);
}

struct SplitWeight {
  Wide<float> nearest;
  Wide<float> correction;
};

/// Of a finite value. The bits that the correction lacks are rounded stochastically.
OPTX_HOST_DEVICE inline SplitWeight split_correction(Wide<float> master, Rng<float> rng,
                                                     CorrectionFormat format) {
  const Ordinals ordinals(format);
  const Words ordinal = ordinals.of(master) + (rng.bits(0) >> (16 - ordinals.below_correction));
  const Words nearest = (ordinal + (1U << (ordinals.below_half - 1))) & ~0U << ordinals.below_half;
  return {ordinals.value(nearest),
          floats_of(shift_keeping_sign(ordinal - nearest, ordinals.below_correction))};
}

/// From a stream of i8 or i16.
inline Wide<float> load_integers(const void* stream, DType dtype, std::size_t i) {
  Halves halves;
  if (dtype == DType::i8) {
    Vector<std::int8_t> bytes;
    __builtin_memcpy(&bytes, static_cast<const std::int8_t*>(stream) + i, sizeof(bytes));
    halves = same_bits<Halves>(converted<Vector<std::int16_t>>(bytes));
  } else {
    __builtin_memcpy(&halves, static_cast<const std::int16_t*>(stream) + i, sizeof(halves));
  }
  return floats_of(shift_keeping_sign(widen(halves) << 16, 16));
}

inline void store_integers(void* stream, DType dtype, std::size_t i, Wide<float> whole) {
  const Halves halves = narrow(words_of(whole) & 0xffffU);
  if (dtype == DType::i16) return store_halves(stream, i, halves);
  const auto bytes = converted<Vector<std::uint8_t>>(halves);
  __builtin_memcpy(static_cast<std::uint8_t*>(stream) + i, &bytes, sizeof(bytes));
}

}  // namespace optx::detail::OPTX_KERNEL_ISA
