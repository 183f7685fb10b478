// Conversions whose standard forms differ from one system to another.
#pragma once

#include <charconv>
#include <concepts>
#include <filesystem>
#include <string>
#include <string_view>

namespace optx::detail {

/// std::from_chars, which libc++ has for doubles only from version 20.
std::from_chars_result read_number(const char* first, const char* last, double& value);
template <std::integral Integer>
std::from_chars_result read_number(const char* first, const char* last, Integer& value) {
  return std::from_chars(first, last, value);
}

/// Lowers ASCII letters, whatever the locale.
inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

// On Windows, a path's plain strings are in the local code page, which lacks most letters.
inline std::string to_utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}
inline std::filesystem::path path_from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

}  // namespace optx::detail
