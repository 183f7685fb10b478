// tiktoken's files: a token's bytes in base64, a space and its id on each line.
#include <charconv>

#include "support/messages.hpp"
#include "vocabulary/token_list.hpp"
#include "vocabulary/vocabulary_readers.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kBlanks = " \t";

std::optional<std::string> from_base64(std::string_view text) {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  if (text == "=") return "";  // Whisper's multilingual file ends with this empty token.
  const std::string_view digits = text.substr(0, text.find_last_not_of('=') + 1);
  if (text.size() % 4 != 0 || text.size() - digits.size() > 2) return std::nullopt;
  std::string bytes;
  std::size_t bits = 0;
  std::size_t pending = 0;
  for (const char digit : digits) {
    const std::size_t value = kAlphabet.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | value;
    pending += 6;
    if (pending >= 8) bytes += static_cast<char>(bits >> (pending -= 8));
  }
  return bytes;
}

struct Entry {
  std::string bytes;
  std::int64_t id;
};

std::optional<Entry> entry_in(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(kBlanks) + 1);
  line.remove_prefix(std::min(line.find_first_not_of(kBlanks), line.size()));
  const std::size_t blank = line.find_first_of(kBlanks);
  if (blank == std::string_view::npos) return std::nullopt;
  std::optional<std::string> bytes = from_base64(line.substr(0, blank));
  const char* const end = line.data() + line.size();
  std::uint32_t id = 0;
  const auto [stop, error] = std::from_chars(line.data() + line.find_first_not_of(kBlanks, blank), end, id);
  if (!bytes || error != std::errc() || stop != end || id > kMaxTokenId) return std::nullopt;
  return Entry{std::move(*bytes), id};
}

}  // namespace

bool looks_like_tiktoken(std::string_view text, bool is_named_so) {
  text = without_byte_order_mark(text);
  text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
  const std::string_view first = take_line(text);
  // "that 12" is base64 and a number too, but these files start with single bytes, which are padded with "=".
  const std::optional<Entry> entry = entry_in(first);
  return entry && (is_named_so || entry->bytes.size() % 3 != 0);
}

Vocabulary read_tiktoken(const VocabularyText& input) {
  TokenCollector collector(input.where);
  std::size_t number = 1;
  for (std::string_view rest = body_of(input.text); !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (line.find_first_not_of(kBlanks) == std::string_view::npos) continue;
    const std::optional<Entry> entry = entry_in(line);
    if (!entry) {
      fail(input.where,
           "line {}: expected tiktoken's token in base64, a space and an id from 0 to {}, got {}; name the "
           "format 'lines' for plain tokens",
           number, kMaxTokenId, in_quotes(line));
    }
    collector.add(entry->bytes, entry->id);
  }
  return collector.finish(input.size,
                          {input.file, VocabularyFormat::tiktoken, Spelling::of(TokenSpelling::bytes)});
}

}  // namespace optx::detail
