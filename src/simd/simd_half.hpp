// f16 and bf16 to and from Wide<float>.
#pragma once

#include "simd/simd.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

using Words = Vector<std::uint32_t>;
using Halves = Vector<std::uint16_t>;

#if defined(OPTX_ONE_LANE)
OPTX_HOST_DEVICE inline Words widen(Halves x) { return x; }
OPTX_HOST_DEVICE inline Halves narrow(Words x) { return static_cast<Halves>(x); }
OPTX_HOST_DEVICE inline Wide<float> from_f16(Halves x) { return Wide<float>::of(float_of_f16(x)); }
OPTX_HOST_DEVICE inline Halves to_f16(Wide<float> x) { return f16_of_float(x.value); }
#elif defined(__AVX512F__)
inline Words widen(Halves x) {
  return same_bits<Words>(_mm512_maskz_cvtepu16_epi32(0xffff, same_bits<__m256i>(x)));
}
inline Halves narrow(Words x) {
  return same_bits<Halves>(_mm512_maskz_cvtepi32_epi16(0xffff, same_bits<__m512i>(x)));
}
inline Wide<float> from_f16(Halves x) {
  return same_bits<Wide<float>>(_mm512_maskz_cvtph_ps(0xffff, same_bits<__m256i>(x)));
}
inline Halves to_f16(Wide<float> x) {
  return same_bits<Halves>(_mm512_maskz_cvtps_ph(0xffff, x.batch, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__AVX2__)
inline Words widen(Halves x) { return same_bits<Words>(_mm256_cvtepu16_epi32(same_bits<__m128i>(x))); }
inline Halves narrow(Words x) {
  const auto words = same_bits<__m256i>(x);
  return same_bits<Halves>(
      _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}
inline Wide<float> from_f16(Halves x) {
  return same_bits<Wide<float>>(_mm256_cvtph_ps(same_bits<__m128i>(x)));
}
inline Halves to_f16(Wide<float> x) {
  return same_bits<Halves>(_mm256_cvtps_ph(x.batch, _MM_FROUND_TO_NEAREST_INT));
}
#else
inline Words widen(Halves x) { return __builtin_convertvector(x, Words); }
inline Halves narrow(Words x) { return __builtin_convertvector(x, Halves); }
#if defined(__aarch64__)
inline Wide<float> from_f16(Halves x) {
  return same_bits<Wide<float>>(vcvt_f32_f16(same_bits<float16x4_t>(x)));
}
inline Halves to_f16(Wide<float> x) { return same_bits<Halves>(vcvt_f16_f32(x.batch)); }
#else
// SSE2 has no instruction for it.
inline Wide<float> from_f16(Halves x) {
  const auto lane = [&](int i) -> float { return same_bits<float16>(std::uint16_t{x[i]}); };
  return same_bits<Wide<float>>(Vector<float>{lane(0), lane(1), lane(2), lane(3)});
}
inline Halves to_f16(Wide<float> x) {
  const auto lane = [&](int i) { return float16(same_bits<Vector<float>>(x)[i]).bits; };
  return Halves{lane(0), lane(1), lane(2), lane(3)};
}
#endif
#endif

/// Adds `below`, which is less than 2^16, and drops the low 16 bits. A NaN stays one, since the hardware sets
/// its highest fraction bit and carrying out of the fraction is ruled out here.
OPTX_HOST_DEVICE inline Words round_to_bf16(Wide<float> x, Words below) {
  const auto rounded = same_bits<Wide<float>>(same_bits<Words>(x) + below);
  return same_bits<Words>(where(x == x, rounded, x));  // NOLINT(misc-redundant-expression): false for NaN
}

OPTX_HOST_DEVICE inline Words nearest_even_offset(Wide<float> x) {
  return (same_bits<Words>(x) >> 16 & 1U) + 0x7fffU;
}

/// One of the two f16 values around `x`, as a float; the nearer, the likelier. `chance` has 16 random bits.
OPTX_HOST_DEVICE inline Wide<float> stochastic_f16(Wide<float> x, Words chance) {
  const Wide<float> magnitude = abs(x);
  // Below 2^-14 halves are evenly spaced. Adding 2^-14 gives floats whose tenth fraction bit is that spacing.
  const Wide<float> lift = where(magnitude < 0x1p-14, 0x1p-14, 0.0);
  const Words rounded = (same_bits<Words>(magnitude + lift) + (chance >> 3)) & 0xffffe000U;
  const Wide<float> result = same_bits<Wide<float>>(rounded) - lift;
  return where(magnitude > 0.0, where(x < 0.0, -result, result), x);
}

OPTX_HOST_DEVICE inline Wide<float> from_halves(Halves halves, DType dtype) {
  return dtype == DType::bf16 ? same_bits<Wide<float>>(widen(halves) << 16) : from_f16(halves);
}

inline Wide<float> load_as_float(const void* stream, DType dtype, std::size_t i) {
  if (dtype == DType::f32) return Wide<float>::load(static_cast<const float*>(stream) + i);
  Halves halves;
  __builtin_memcpy(&halves, static_cast<const std::uint16_t*>(stream) + i, sizeof(halves));
  return from_halves(halves, dtype);
}

inline void store_halves(void* stream, std::size_t i, Halves halves) {
  __builtin_memcpy(static_cast<std::uint16_t*>(stream) + i, &halves, sizeof(halves));
}

}  // namespace optx::detail::OPTX_KERNEL_ISA
