#include "support/messages.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace optx::detail {

void fail_with(std::string_view function, const std::string& message) {
  throw Error(fmt::format("{}: {}", function, message));
}

std::string in_file(std::string_view function, const std::filesystem::path& path) {
  return fmt::format("{}: '{}'", function, printable(to_utf8(path)));
}

std::string_view start_of(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && (text[bytes] & 0xc0) == 0x80) --bytes;
  return text.substr(0, bytes);
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view run = text.substr(0, text.find_first_of("\"\\"));
    const std::string escaped = fmt::format("{:?}", run);
    shown.append(escaped, 1, escaped.size() - 2).append(text.substr(run.size(), 1));
    text.remove_prefix(std::min(run.size() + 1, text.size()));
  }
  return shown;
}

std::string shortened(std::string_view text, std::size_t bytes) {
  return printable(start_of(text, bytes)) + (text.size() > bytes ? "..." : "");
}

std::string in_quotes(std::string_view text) { return fmt::format("'{}'", shortened(text)); }

std::string in_quotes(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNames = 8;
  std::string text;
  for (std::size_t i = 0; i < names.size() && i < kMostNames; ++i)
    text += (i == 0 ? "" : ", ") + in_quotes(names[i]);
  return names.size() <= kMostNames ? text : fmt::format("{} and {} more", text, names.size() - kMostNames);
}

}  // namespace optx::detail
