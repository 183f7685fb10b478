// A unit of 8-bit state.
#pragma once

#include "device/kernels/unit.hpp"
#include "tensor/quantized_blocks.hpp"
#include "tensor/quantized_format.hpp"

namespace optx::detail::OPTX_KERNEL_ISA {

static_assert(kUnit == kQuantizedBlock, "one warp codes a whole block");

template <bool kSigned>
class Codes {
  using Format = BlockFormat<kSigned>;
  using Bits = std::uint32_t;

 public:
  OPTX_KERNEL_PART Codes(const Unit& unit, const Place& place)
      : unit_(unit),
        blocks_(*entry_at<Blocks>(unit.layout, place.more)),
        codes_(reinterpret_cast<std::uint8_t*>(place.data)),
        is_one_block_(unit.count == kUnit && unit.leaf->on_rows == 0 && blocks_.are_regular() &&
                      reinterpret_cast<std::uintptr_t>(codes_) % kInLane == 0) {}

  OPTX_KERNEL_PART PerValue<float> load() const {
    PerValue<float> values{};
    if (is_one_block_) {
      const PerValue<std::uint8_t> codes =
          load_quads<std::uint8_t>(reinterpret_cast<char*>(codes_), unit_.first);
      const BlockBase base = base_of(unit_.first / kUnit);
      for_own_values([&](unsigned i, unsigned) { values[i] = decoded(codes[i], base); });
      return values;
    }
    for_own_values([&](unsigned i, unsigned place) {
      if (place >= unit_.count) return;
      const std::uint64_t position = unit_.position(place);
      values[i] = decoded(codes_[position], base_of(blocks_.at(position).index));
    });
    return values;
  }

  /// The unit consists of whole blocks.
  OPTX_KERNEL_PART void store(const PerValue<float>& values, std::uint64_t seed) const {
    all_gather();  // Every lane has read the old bases.
    const std::uint64_t start = unit_.position(0);
    PerValue<std::uint8_t> codes{};
    for (unsigned begin = 0; begin < unit_.count;) {
      const QuantizedBlock block = blocks_.at(start + begin);
      const auto end = static_cast<unsigned>(block.end - start);
      const BlockBase base = encode(values, begin, end, rng_at(seed, block.begin), codes);
      if (first_lane() == 0) {
        base_bytes(block.index)[0] = static_cast<std::uint8_t>(base);
        base_bytes(block.index)[1] = static_cast<std::uint8_t>(base >> 8);
      }
      begin = end;
    }
    if (is_one_block_) {
      store_quads(reinterpret_cast<char*>(codes_), start, codes);
    } else {
      for_own_values([&](unsigned i, unsigned place) {
        if (place < unit_.count) codes_[start + place] = codes[i];
      });
    }
    all_gather();
  }

 private:
  /// They follow the codes, and so may lie at an odd address.
  OPTX_KERNEL_PART std::uint8_t* base_bytes(std::uint64_t block) const {
    return codes_ + blocks_.values + block * sizeof(BlockBase);
  }
  OPTX_KERNEL_PART BlockBase base_of(std::uint64_t block) const {
    return static_cast<BlockBase>(base_bytes(block)[0] | base_bytes(block)[1] << 8);
  }

  OPTX_KERNEL_PART static float decoded(Bits code, BlockBase base) {
    const Bits special = (base & kHasSpecials) != 0 ? Format::special_value(code) : 0;
    return same_bits<float>(special != 0 ? special : Format::high_half(code, base % kHasSpecials) << 16);
  }

  /// Sets the codes of the places from `begin` to `end`, and returns their base.
  OPTX_KERNEL_PART static BlockBase encode(const PerValue<float>& values, unsigned begin, unsigned end,
                                           BlockRng rng, PerValue<std::uint8_t>& codes) {
    PerValue<Bits> finite;
    Bits largest = 0;
    Bits special = 0;
    for_own_values([&](unsigned i, unsigned place) {
      const Bits bits = place >= begin && place < end ? same_bits<Bits>(values[i]) : 0;
      finite[i] = Format::finite_part(bits);
      largest = (finite[i] & Format::kMagnitude) > largest ? finite[i] & Format::kMagnitude : largest;
      special |= Format::special_code(bits);
    });
    const bool has_specials = largest_in_warp(special) != 0;
    const BlockBase base = Format::base_for(largest_in_warp(largest), has_specials);
    for_own_values([&](unsigned i, unsigned place) {
      if (place < begin || place >= end) return;
      const Bits chance = (rng.is_random ? Format::spread(place - begin) : 0) ^ Format::offset(rng);
      const Bits own = has_specials ? Format::special_code(same_bits<Bits>(values[i])) : 0;
      codes[i] =
          static_cast<std::uint8_t>(own != 0 ? own : Format::code_of((finite[i] + chance) >> 16, Bits{base}));
    });
    return has_specials ? base | kHasSpecials : base;
  }

  Unit unit_;
  Blocks blocks_;
  std::uint8_t* codes_;
  bool is_one_block_;
};

OPTX_RARE_KERNEL_PART PerValue<float> load_codes(Unit unit, Place place) {
  return has_signs(place.dtype) ? Codes<true>(unit, place).load() : Codes<false>(unit, place).load();
}

OPTX_RARE_KERNEL_PART void store_codes(Unit unit, Place place, PerValue<float> values, std::uint64_t seed) {
  has_signs(place.dtype) ? Codes<true>(unit, place).store(values, seed)
                         : Codes<false>(unit, place).store(values, seed);
}

}  // namespace optx::detail::OPTX_KERNEL_ISA
