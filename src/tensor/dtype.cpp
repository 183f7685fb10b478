#include "optx/dtype.hpp"

#include <bit>

namespace optx {
namespace {

constexpr std::uint32_t kSign = 0x80000000U;
constexpr std::uint32_t kInfinity = 0x7f800000U;
// The bits of floats at the edges of binary16's range, and the difference of the two exponent biases.
constexpr std::uint32_t kSmallestNormalHalf = 113U << 23;
constexpr std::uint32_t kBeyondHalf = 143U << 23;
constexpr std::uint32_t kRebias = 112U << 23;

std::uint32_t shift_to_nearest_even(std::uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
}

std::uint32_t half_magnitude(std::uint32_t magnitude) {
  if (magnitude > kInfinity) return 0x7e00U | (magnitude >> 13 & 0x3ffU);
  if (magnitude >= kBeyondHalf) return 0x7c00U;
  if (magnitude >= kSmallestNormalHalf) return shift_to_nearest_even(magnitude - kRebias, 13);
  // Floats from 0.5 up are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  return std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
         std::bit_cast<std::uint32_t>(0.5F);
}

}  // namespace

float16::float16(float value) {
  const auto all = std::bit_cast<std::uint32_t>(value);
  bits = static_cast<std::uint16_t>((all & kSign) >> 16 | half_magnitude(all & ~kSign));
}

float16::operator float() const {
  const std::uint32_t magnitude = bits & 0x7fffU;
  std::uint32_t wide = (magnitude << 13) + kRebias;
  if (magnitude >= 0x7c00U) wide |= kInfinity;
  if (magnitude < 0x400U) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
}

bfloat16::bfloat16(float value) {
  const auto all = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (all & ~kSign) > kInfinity;
  bits = static_cast<std::uint16_t>(is_nan ? all >> 16 | 0x40U : shift_to_nearest_even(all, 16));
}

bfloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::string_view to_string(DType dtype) {
  constexpr std::string_view kNames[] = {"f32", "f64",     "f16",     "bf16",    "bool",        "i8",
                                         "i16", "i32",     "i64",     "u8",      "u16",         "u32",
                                         "u64", "f8_e4m3", "f8_e5m2", "f8_e8m0", "f8_e4m3fnuz", "f8_e5m2fnuz",
                                         "c64", "q8",      "uq8",     "q8_rows", "uq8_rows"};
  return kNames[static_cast<int>(dtype)];
}

}  // namespace optx
