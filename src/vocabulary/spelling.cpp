#include "vocabulary/spelling.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

namespace optx::detail {
namespace {

constexpr std::string_view kSpaceMarker = "\xe2\x96\x81";  // U+2581
constexpr std::string_view kByteLevelSpace = "\xc4\xa0";   // U+0120
constexpr std::string_view kRestMarker = "##";

constexpr bool is_visible_ascii(unsigned code) { return code > ' ' && code <= '~'; }

/// The byte of each character of GPT-2's alphabet, and -1 for the others. A byte that is visible in Latin-1
/// is its own character, and the remaining 68 are the characters from U+0100 on, in order.
constexpr auto kByteOfCharacter = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (unsigned byte = 0, next = 256; byte < 256; ++byte)
    bytes[is_visible_ascii(byte) || (byte > 0xa0 && byte != 0xad) ? byte : next++] = static_cast<int>(byte);
  return bytes;
}();

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/// Removes the first UTF-8 character of `rest`, which is not empty. None if it is not one.
std::optional<char32_t> take_character(std::string_view& rest) {
  const auto lead = static_cast<unsigned char>(rest[0]);
  const std::size_t length = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (length == 0 || length > rest.size()) return std::nullopt;
  char32_t code = length == 1 ? lead : lead & (0x7fU >> length);
  for (const char byte : rest.substr(1, length - 1)) {
    if (!is_continuation(byte)) return std::nullopt;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  rest.remove_prefix(length);
  return code;
}

/// None if `token` has a character from outside the alphabet.
std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const std::optional<char32_t> code = take_character(token);
    if (!code || *code >= kByteOfCharacter.size() || kByteOfCharacter[*code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCharacter[*code]);
  }
  return bytes;
}

bool has_multibyte_character(std::string_view bytes) {
  for (; !bytes.empty(); bytes.remove_prefix(1)) {
    std::string_view rest = bytes;
    if (take_character(rest).value_or(0) >= 0x80) return true;
  }
  return false;
}

/// The byte of a token such as "<0x0A>".
std::optional<char> named_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

/// "[CLS]" and "<s>" are names, not text.
bool is_special(std::string_view token) {
  return token.size() > 2 && ((token.starts_with('[') && token.ends_with(']')) ||
                              (token.starts_with('<') && token.ends_with('>')));
}

/// BERT makes a word of each punctuation mark and Chinese character, though text has no space before them.
bool stands_alone(std::string_view token) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {{'!', '/'},       {':', '@'},        {'[', '`'},
                                                       {'{', '~'},       {0x2010, 0x205e},  {0x3001, 0x301f},
                                                       {0x3400, 0x9fff}, {0xf900, 0xfaff},  {0xff01, 0xff0f},
                                                       {0xff1a, 0xff20}, {0x20000, 0x2fa1f}};
  const char32_t code = take_character(token).value_or(0);
  return token.empty() && std::any_of(std::begin(kRanges), std::end(kRanges), [&](const auto& range) {
           return code >= range.first && code <= range.second;
         });
}

TokenMeaning from_sentencepiece(std::string_view token, std::string_view marker) {
  if (const std::optional<char> byte = named_byte(token)) return {{*byte}, true};
  if (is_special(token)) return {std::string(token)};
  std::string bytes;
  for (std::size_t at = 0; (at = token.find(marker)) != std::string_view::npos;) {
    bytes.append(token.substr(0, at)) += ' ';
    token.remove_prefix(at + marker.size());
  }
  return {bytes.append(token)};
}

TokenMeaning from_wordpiece(std::string_view token, std::string_view marker) {
  if (token.size() > marker.size() && token.starts_with(marker))
    return {std::string(token.substr(marker.size())), true};
  const bool starts_word = !token.empty() && !is_special(token) && !stands_alone(token);
  return {std::string(starts_word ? " " : "").append(token)};
}

}  // namespace

Spelling Spelling::of(TokenSpelling kind) {
  return {kind, std::string(kind == TokenSpelling::sentencepiece ? kSpaceMarker
                            : kind == TokenSpelling::wordpiece   ? kRestMarker
                            : kind == TokenSpelling::byte_level  ? kByteLevelSpace
                                                                 : "")};
}

bool is_marked(std::string_view token, std::string_view marker) {
  return !marker.empty() && token.starts_with(marker) &&
         token.find_first_not_of(marker) != std::string_view::npos;
}

TokenMeaning meaning_of(std::string_view token, const Spelling& spelling, bool is_added) {
  // SentencePiece's added tokens have the marker too, as in Gemma's runs of spaces.
  if (spelling.kind == TokenSpelling::sentencepiece) return from_sentencepiece(token, spelling.marker);
  if (spelling.kind == TokenSpelling::wordpiece && !is_added) return from_wordpiece(token, spelling.marker);
  if (spelling.kind == TokenSpelling::byte_level && !is_added) {
    if (std::optional<std::string> bytes = from_byte_level(token)) return {std::move(*bytes)};
  }
  return {std::string(token)};
}

void SpellingGuess::add(std::string_view token) {
  ++tokens_;
  if (is_marked(token, kRestMarker)) ++wordpiece_;
  if (is_marked(token, kSpaceMarker) || named_byte(token)) ++sentencepiece_;
  if (std::all_of(token.begin(), token.end(), [](unsigned char byte) { return is_visible_ascii(byte); }))
    return;
  const std::optional<std::string> bytes = from_byte_level(token);
  if (bytes && (bytes->starts_with(' ') || bytes->starts_with('\n') || has_multibyte_character(*bytes))) {
    ++byte_level_;
  } else if (!bytes || bytes->size() > 1) {
    ++not_byte_level_;
  }
}

TokenSpelling SpellingGuess::likeliest() const {
  const std::size_t marked = std::max(sentencepiece_, wordpiece_);
  if (byte_level_ > marked && byte_level_ >= not_byte_level_) return TokenSpelling::byte_level;
  // A long list of words may hold a few with a marker by chance.
  if (marked == 0 || marked < tokens_ / 100) return TokenSpelling::plain;
  return sentencepiece_ >= wordpiece_ ? TokenSpelling::sentencepiece : TokenSpelling::wordpiece;
}

Spelling SpellingGuess::result() const {
  constexpr std::size_t kClearLead =
      3;  // A spelling with over a third of the winner's votes is still in doubt.
  Spelling best = Spelling::of(likeliest());
  // In hundredths of a token, so that `plain` can have a vote for each hundred tokens.
  const auto votes = [&](TokenSpelling kind) -> std::size_t {
    if (kind == TokenSpelling::sentencepiece) return 100 * sentencepiece_;
    if (kind == TokenSpelling::wordpiece) return 100 * wordpiece_;
    if (kind == TokenSpelling::byte_level)
      return kClearLead * byte_level_ < not_byte_level_ ? 0 : 100 * byte_level_;
    return best.kind == TokenSpelling::byte_level ? 100 * not_byte_level_ : tokens_;
  };
  for (const TokenSpelling kind : {TokenSpelling::plain, TokenSpelling::byte_level,
                                   TokenSpelling::sentencepiece, TokenSpelling::wordpiece}) {
    if (kind == best.kind || kClearLead * votes(kind) <= votes(best.kind)) continue;
    if (!best.rival || votes(kind) > votes(*best.rival)) best.rival = kind;
  }
  return best;
}

}  // namespace optx::detail
