// The formats in which a token's id is the number of its line.
#include <unordered_map>

#include "support/messages.hpp"
#include "support/text.hpp"
#include "vocabulary/token_list.hpp"
#include "vocabulary/vocabulary_readers.hpp"

namespace optx::detail {
namespace {

std::string_view without_score(std::string_view where, std::string_view line, std::size_t number) {
  line = line.substr(0, line.find_last_not_of(' ') + 1);
  const std::size_t tab = line.rfind('\t');
  const char* const end = line.data() + line.size();
  double score = 0;
  if (tab == std::string_view::npos || tab == 0 || line.ends_with('\t') ||
      read_number(line.data() + tab + 1, end, score).ptr != end) {
    fail(where,
         "line {}: expected a token, a tab and a score, got {}; name the format 'lines' for plain tokens",
         number, in_quotes(line));
  }
  return line.substr(0, tab);
}

}  // namespace

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::string_view body_of(std::string_view text) {
  text = without_byte_order_mark(text);
  while (!text.empty()) {
    const std::size_t start = text.substr(0, text.size() - 1).rfind('\n') + 1;
    std::string_view last = text.substr(start);
    if (!take_line(last).empty()) break;
    text = text.substr(0, start);
  }
  return text;
}

bool ends_lines_with_cr(std::string_view body) {
  const std::string_view first = take_line(body);
  return body.empty() && first.find('\r') != std::string_view::npos;
}

Vocabulary read_lines(VocabularyText input, VocabularyFormat format) {
  const std::string_view where = input.where;
  const bool has_scores = format == VocabularyFormat::sentencepiece;
  std::string_view rest = body_of(input.text);
  if (has_scores && ends_lines_with_cr(rest))
    fail(where, "expected lines that end in LF, got lines that end in CR alone");
  std::vector<Token> tokens;
  tokens.reserve(std::min<std::size_t>(std::count(rest.begin(), rest.end(), '\n'), rest.size() / 2) + 1);
  while (!rest.empty() && std::ssize(tokens) != input.size) {
    std::string_view line = take_line(rest);
    if (line.empty()) {
      fail(where, "line {}: expected a token, got an empty line{}", tokens.size() + 1,
           has_scores ? "" : "; name the format 'bert' if it takes an id, as in BERT's vocab.txt");
    }
    if (has_scores) line = without_score(where, line, tokens.size() + 1);
    tokens.push_back({static_cast<std::uint32_t>(line.data() - input.text.data()),
                      static_cast<std::uint32_t>(line.size()), static_cast<std::uint32_t>(tokens.size())});
  }
  const std::int64_t count = std::ssize(tokens);
  return TokenList::wrap(std::make_shared<const TokenList>(std::move(input.text), std::move(tokens), count,
                                                           TokenList::Origin{std::move(input.file), format}));
}

Vocabulary read_bert(const VocabularyText& input) {
  std::unordered_map<std::string_view, std::int64_t> last_ids;
  std::int64_t next = 0;
  for (std::string_view rest = without_byte_order_mark(input.text); !rest.empty();) {
    // Python, which reads these files for transformers, also ends a line at a CR alone.
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    last_ids[line] = next++;
    rest.remove_prefix(line.size());
    if (rest.starts_with('\r')) rest.remove_prefix(1);
    if (rest.starts_with('\n')) rest.remove_prefix(1);
  }
  TokenCollector collector(input.where);
  for (const auto& [token, id] : last_ids) collector.add(token, id);
  return collector.finish(input.size, {input.file, VocabularyFormat::bert});
}

}  // namespace optx::detail
