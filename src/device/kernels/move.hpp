// Rearranging and comparing values, which steps never need.
#pragma once

#include "device/kernels/warp.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

template <class Word>
OPTX_KERNEL_PART void move_word(const MoveLaunch& launch, std::uint64_t position) {
  std::int64_t source = 0;
  std::int64_t target = 0;
  std::int64_t flag = 0;
  for (std::uint64_t axis = launch.to_axes.rank; axis-- > 0; position /= launch.to_axes.extents[axis]) {
    const auto own = static_cast<std::int64_t>(position % launch.to_axes.extents[axis]);
    const std::int64_t old = launch.indices[axis] != nullptr ? launch.indices[axis][own] : own;
    if (old < 0) return;
    source += old * launch.from_strides[axis];
    target += own * launch.to_axes.strides[axis];
    if (axis == launch.flag_axis) flag = own;
  }
  const Word value = reinterpret_cast<const Word*>(launch.from)[source];
  Word& place = reinterpret_cast<Word*>(launch.to)[target];
  if (launch.flags != nullptr) {
    if (place != value) launch.flags[flag] = 1;
  } else if (launch.expected == nullptr || place == reinterpret_cast<const Word*>(launch.expected)[target]) {
    place = value;
  }
}

/// The work of one thread of a MoveLaunch.
OPTX_KERNEL_PART void move_value(const MoveLaunch& launch, std::uint64_t position) {
  if (launch.width == 1) return move_word<std::uint8_t>(launch, position);
  if (launch.width == 2) return move_word<std::uint16_t>(launch, position);
  if (launch.width == 4) return move_word<std::uint32_t>(launch, position);
  move_word<std::uint64_t>(launch, position);
}

}  // namespace optx::detail::OPTX_KERNEL_ISA
