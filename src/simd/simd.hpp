// The lanes of built-in rules. Only kernels include this, once for each instruction set and once for a GPU.
#pragma once

#ifdef OPTX_ONE_LANE
#include "simd/simd_scalar.hpp"
#else
#include "simd/simd_vector.hpp"
#endif
#include "simd/host_device.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

template <class To, class From>
OPTX_HOST_DEVICE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

/// Of values that are not negative; for built-in rules only. A library's takes longer than a step's memory
/// does, so floats refine a guess at x^(-1/3), which a third of their bits gives to 4%.
template <class T>
OPTX_HOST_DEVICE Wide<T> cbrt(Wide<T> x) {
  if constexpr (sizeof(T) == sizeof(double)) {
    return library_cbrt(x);
  } else {
    const auto third = converted<Vector<T, T>>(same_bits<Vector<int, T>>(x)) * (T{1} / 3);
    auto root = same_bits<Wide<T>>(0x54a21d2a - converted<Vector<int, T>>(third));
    for (int round = 0; round < 2; ++round) {
      const Wide<T> error = fma(-(x * root), root * root, 1.0);
      root = fma(root * error, fma(error, 2.0 / 9, 1.0 / 3), root);
    }
    return where(x == __builtin_inf(), x, x * root * root);
  }
}

}  // namespace optx::detail::OPTX_KERNEL_ISA
