// The reader of each vocabulary format, and the lines that most of them share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "optx/vocabulary.hpp"

namespace optx::detail {

struct VocabularyText {
  /// The start of each error's message.
  std::string_view where;
  /// The file's name, in quotes.
  std::string file;
  /// LoadVocabularyOptions::size.
  std::int64_t size;
  std::string text;
};

/// `format` is `lines` or `sentencepiece`.
Vocabulary read_lines(VocabularyText input, VocabularyFormat format);
Vocabulary read_bert(const VocabularyText& input);
Vocabulary read_tiktoken(const VocabularyText& input);
Vocabulary read_json(const VocabularyText& input);

/// Judges `text` by its first line. `is_named_so` is for a file with tiktoken's extension, which needs less
/// proof.
bool looks_like_tiktoken(std::string_view text, bool is_named_so);

/// Refuses a file that is not one token a line, but could be read as such.
void refuse_other_formats(std::string_view where, std::string_view text);

/// Removes the first line from `rest` and returns it without its end.
inline std::string_view take_line(std::string_view& rest) {
  std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

std::string_view without_byte_order_mark(std::string_view text);
/// `text` without a byte-order mark and the empty lines at the end.
std::string_view body_of(std::string_view text);
bool ends_lines_with_cr(std::string_view body);

}  // namespace optx::detail
