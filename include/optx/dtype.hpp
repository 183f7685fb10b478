#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace optx {

/// The type of a leaf's values. Only the first four are stepped; the others are carried along.
enum class DType : std::uint8_t {
  f32,
  f64,
  f16,
  bf16,
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  // Found in model files. optx copies and compares their bytes and does not interpret them.
  f8_e4m3,
  f8_e5m2,
  f8_e8m0,
  f8_e4m3fnuz,
  f8_e5m2fnuz,
  c64,
  // The state that quantized_state keeps: a byte a value, and a scale for each block of up to 128. `cast`,
  // `copy_from` and `to_vector` convert them. uq8 has no sign, and a negative value becomes NaN there.
  q8,
  uq8,
  // q8 and uq8, with blocks that end with the rows of axis 0.
  q8_rows,
  uq8_rows,
};

/// IEEE 754 binary16. Converts from float by rounding to nearest, ties to even.
struct float16 {
  std::uint16_t bits = 0;

  float16() = default;
  float16(float value);
  operator float() const;
};

/// The upper half of a float. Converts from float by rounding to nearest, ties to even.
struct bfloat16 {
  std::uint16_t bits = 0;

  bfloat16() = default;
  bfloat16(float value);
  operator float() const;
};

/// A C++ type that a leaf can hold.
template <class T>
concept Element = std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, float16> ||
                  std::is_same_v<T, bfloat16> || std::is_integral_v<T>;

/// The DType of a C++ type.
template <Element T>
constexpr DType dtype_of() {
  if (std::is_same_v<T, float>) return DType::f32;
  if (std::is_same_v<T, double>) return DType::f64;
  if (std::is_same_v<T, float16>) return DType::f16;
  if (std::is_same_v<T, bfloat16>) return DType::bf16;
  if (std::is_same_v<T, bool>) return DType::boolean;
  const int wider = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);
  return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::i8 : DType::u8) + wider);
}

/// True for f32, f64, f16 and bf16: the leaves that get state and updates.
constexpr bool is_float(DType dtype) { return dtype <= DType::bf16; }

/// True for the types of 8-bit state.
constexpr bool is_quantized(DType dtype) { return dtype >= DType::q8; }

namespace detail {
// Inside size_of, this table would be copied to the stack on every call.
inline constexpr std::uint8_t kDTypeBytes[] = {4, 8, 2, 2, 1, 1, 2, 4, 8, 1, 2, 4,
                                               8, 1, 1, 1, 1, 1, 8, 1, 1, 1, 1};
}  // namespace detail

/// Bytes per value. A quantized array also has its scales, which its `bytes()` counts.
constexpr std::size_t size_of(DType dtype) { return detail::kDTypeBytes[static_cast<int>(dtype)]; }

/// The enumerator's name, such as "bf16"; "bool" for DType::boolean.
std::string_view to_string(DType dtype);

}  // namespace optx
