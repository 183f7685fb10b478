// Small hashes for paths and seeds. Seeded runs depend on their exact values.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace optx::detail {

/// Folds `value` into `hash`, with the finaliser of SplitMix64.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t x = hash * 0x9e3779b97f4a7c15U + value + 0x632be59bd9b4e019U;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27) * 0x94d049bb133111ebU;
  return x ^ x >> 31;
}

inline std::uint64_t hash_text(std::uint64_t hash, std::string_view text) {
  for (; text.size() >= 8; text.remove_prefix(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, text.data(), 8);
    hash = mix(hash, word);
  }
  std::uint64_t rest = 1;
  for (const char byte : text) rest = rest << 8 | static_cast<unsigned char>(byte);
  return mix(hash, rest);
}

}  // namespace optx::detail
