#include "io/safetensors/finite.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {
namespace {

/// `infinity` is the bit pattern of +inf.
template <class Bits>
Finiteness worst_of(const void* values, std::size_t count, Bits infinity) {
  constexpr Bits kMagnitude = static_cast<Bits>(-1) / 2;
  Finiteness worst = Finiteness::finite;
  for (std::size_t i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const char*>(values) + i * sizeof(Bits), sizeof(Bits));
    if ((bits & kMagnitude) < infinity) continue;
    if ((bits & kMagnitude) > infinity) return Finiteness::nan;
    worst = std::max(worst, bits == infinity ? Finiteness::infinity : Finiteness::negative_infinity);
  }
  return worst;
}

double value_at(const void* values, DType dtype, std::size_t i) {
  double value = 0;
  convert(static_cast<const char*>(values) + i * size_of(dtype), dtype, &value, DType::f64, 1);
  return value;
}

}  // namespace

Finiteness finiteness_of(const void* values, DType dtype, std::size_t count) {
  switch (dtype) {
    case DType::f16:
      return worst_of<std::uint16_t>(values, count, 0x7c00);
    case DType::bf16:
      return worst_of<std::uint16_t>(values, count, 0x7f80);
    case DType::f32:
      return worst_of<std::uint32_t>(values, count, 0x7f80'0000);
    case DType::f64:
      return worst_of<std::uint64_t>(values, count, 0x7ff0'0000'0000'0000);
    default:
      return Finiteness::finite;
  }
}

bool can_overflow(DType from, DType to) {
  return from != to && is_float(from) && is_float(to) && from != DType::f16 && size_of(from) >= size_of(to);
}

void convert_in_range(std::string_view where, const void* from, DType from_dtype, void* to, DType to_dtype,
                      std::size_t count) {
  convert(from, from_dtype, to, to_dtype, count);
  if (!can_overflow(from_dtype, to_dtype) || finiteness_of(to, to_dtype, count) == Finiteness::finite) return;
  for (std::size_t i = 0; i < count; ++i) {
    const double value = value_at(from, from_dtype, i);
    if (std::isfinite(value) && std::isinf(value_at(to, to_dtype, i))) {
      fail(where, "expected values that {} can hold, got {}; give the leaf the dtype {}, or exclude it",
           to_string(to_dtype), value, to_string(from_dtype));
    }
  }
}

}  // namespace optx::detail
