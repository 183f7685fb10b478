// Telling the characters of UTF-8 text that are safe to show from those that are not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace optx::detail {

struct Character {
  /// None for a byte that starts no UTF-8 character.
  std::optional<std::uint32_t> code{};
  std::size_t bytes = 1;
};

/// `text` must not be empty.
inline Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead};
  const std::size_t bytes = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < bytes) return {};
  std::uint32_t code = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    code = code << 6 | (next & 0x3f);
  }
  const bool could_be_shorter = (bytes == 3 && code < 0x800) || (bytes == 4 && code < 0x10000);
  return could_be_shorter ? Character{} : Character{code, bytes};
}

/// What a terminal obeys rather than shows, with Unicode's line breaks and overrides of direction.
constexpr bool is_control(std::uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace optx::detail
