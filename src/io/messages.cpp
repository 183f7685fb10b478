#include "io/messages.hpp"

namespace optx::detail {

std::string in_file(std::string_view function, const std::filesystem::path& path) {
  return fmt::format("{}: '{}'", function, printable(path.string()));
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x20 && byte != 0x7f) {
      shown += c;
    } else {
      shown += c == '\n' ? "\\n" : c == '\t' ? "\\t" : c == '\r' ? "\\r" : fmt::format("\\x{:02x}", byte);
    }
  }
  return shown;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kMostBytes = 200;
  if (text.size() <= kMostBytes) return fmt::format("'{}'", printable(text));
  std::size_t end = kMostBytes;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a UTF-8 character.
  return fmt::format("'{}...'", printable(text.substr(0, end)));
}

std::string in_quotes(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNames = 8;
  std::string text;
  for (std::size_t i = 0; i < names.size() && i < kMostNames; ++i)
    text += (i == 0 ? "" : ", ") + in_quotes(names[i]);
  return names.size() <= kMostNames ? text : fmt::format("{} and {} more", text, names.size() - kMostNames);
}

}  // namespace optx::detail
