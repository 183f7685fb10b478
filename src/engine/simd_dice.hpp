// Random numbers for kernels: a function of the tile's seed and the position.
#pragma once

#include <utility>

#include "engine/simd_half.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

template <class T>
class Dice {
  using Bits = Vector<std::uint32_t, T>;
  using Floats = Vector<float, T>;

 public:
  Dice(std::uint64_t seed, std::size_t position)
      : seed_(seed), position_(static_cast<std::uint32_t>(position)) {}

  /// 16 random bits a lane. The hash is the same for a whole tile, so it is computed once; each further
  /// vector adds a constant to it, which keeps every value uniform and independent of the other steps.
  Bits chance(std::size_t stream) const {
    const Bits first = hash(static_cast<std::uint32_t>(seed_ + stream * 0x632be5abU), 0);
    return (first + position_ * std::uint32_t{0x9e3779b9U / Wide<T>::size}) >> 16;
  }

  /// `x` rounded at random to one of its two neighbours in `dtype`, so that the mean is `x`.
  Wide<T> round(Wide<T> x, [[maybe_unused]] DType dtype) const {
    if constexpr (sizeof(T) == sizeof(float)) {
      if (dtype == DType::bf16) return same_bits<Wide<T>>(round_to_bf16(x, chance(0)) & 0xffff0000U);
      if (dtype == DType::f16) return stochastic_f16(x, chance(0));
    }
    return x;
  }

  /// Standard normal values, by Box and Muller's method, to about 6 digits and out to 6.5 deviations.
  Wide<T> normal() const {
    const Floats radial =
        (to_floats(hash(static_cast<std::uint32_t>(seed_), position_) >> 1) + 0.5F) * 0x1p-31F;
    const Floats angle =
        ((to_floats(hash(static_cast<std::uint32_t>(seed_ >> 32), position_) >> 9) + 0.5F) * 0x1p-23F -
         0.5F) *
        3.14159265F;
    return sqrt(max(to_wide(-2.0F * log(radial)), 0.0)) * to_wide(sin(angle));
  }

 private:
  static Floats to_floats(Bits bits) {
    return __builtin_convertvector(same_bits<Vector<std::int32_t, T>>(bits), Floats);
  }
  static Wide<T> to_wide(Floats x) { return same_bits<Wide<T>>(__builtin_convertvector(x, Vector<T, T>)); }

  static Bits hash(std::uint32_t key, std::uint32_t position) {
    const Bits lanes = []<std::size_t... kLane>(std::index_sequence<kLane...>) { return Bits{kLane...}; }
    (std::make_index_sequence<Wide<T>::size>());
    Bits x = lanes * 0x9e3779b9U + (position * 0x9e3779b9U + key);
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    return x ^ x >> 16;
  }

  // x = m 2^e with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
  static Floats log(Floats x) {
    const Bits shifted = same_bits<Bits>(x) + (0x3f800000U - 0x3f3504f3U);
    const auto m = same_bits<Floats>((shifted & 0x7fffffU) + 0x3f3504f3U);
    const Floats t = (m - 1.0F) / (m + 1.0F);
    const Floats t2 = t * t;
    return (to_floats(shifted >> 23) - 127.0F) * 0.69314718F +
           t * (2.0F + t2 * (2.0F / 3 + t2 * (2.0F / 5 + t2 * (2.0F / 7))));
  }

  // Taylor's series, for |x| <= pi / 2.
  static Floats sin(Floats x) {
    const Floats x2 = x * x;
    return x * (1.0F + x2 * (-1.0F / 6 + x2 * (1.0F / 120 + x2 * (-1.0F / 5040 + x2 * (1.0F / 362880)))));
  }

  std::uint64_t seed_;
  std::uint32_t position_;
};

}  // namespace optx::detail::OPTX_KERNEL_ISA
