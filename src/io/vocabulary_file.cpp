#include "io/vocabulary_file.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "io/file.hpp"
#include "io/json.hpp"
#include "io/messages.hpp"
#include "io/token_list.hpp"
#include "support/arguments.hpp"

namespace optx {
namespace detail {
namespace {

using Kind = JsonValue::Kind;

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// Removes the first line from `rest` and returns it without its end.
std::string_view take_line(std::string_view& rest) {
  std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

/// Without a byte-order mark and the empty lines at the end.
std::string_view body_of(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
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

// Tokens such as "{" and "[PAD]" may well start a file of lines.
bool looks_like_json(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos || (text[start] != '{' && text[start] != '[')) return false;
  bool has_member = false;
  try {
    scan_json("", text,
              [&](JsonPath path, const JsonValue&) { has_member |= !path.empty() && !path[0].in_array; });
    return true;
  } catch (const DamagedFileError&) {
    return has_member;
  }
}

void refuse_other_formats(std::string_view where, std::string_view body) {
  const auto refuse = [&](std::string_view got, std::string_view remedy) {
    fail(where, "expected one token a line, got {}; {}, or name the format 'lines' if these are the tokens",
         got, remedy);
  };
  if (body.starts_with("\xff\xfe") || body.starts_with("\xfe\xff")) refuse("UTF-16", "save it as UTF-8");
  if (looks_like_json(body)) refuse("JSON", "name the format 'json'");
  if (ends_lines_with_cr(body)) refuse("lines that end in CR alone", "end them with LF");
  for (std::string_view rest = body; !rest.empty();) {
    if (take_line(rest).find('\t') == std::string_view::npos) return;
  }
  refuse("a tab on every line", "name the format 'sentencepiece' for tokens with scores");
}

std::string_view without_score(std::string_view where, std::string_view line, std::size_t number) {
  line = line.substr(0, line.find_last_not_of(' ') + 1);
  const std::size_t tab = line.rfind('\t');
  const char* const end = line.data() + line.size();
  double score = 0;
  if (tab == std::string_view::npos || tab == 0 || line.ends_with('\t') ||
      std::from_chars(line.data() + tab + 1, end, score).ptr != end) {
    fail(where,
         "line {}: expected a token, a tab and a score, got {}; name the format 'lines' for plain tokens",
         number, in_quotes(line));
  }
  return line.substr(0, tab);
}

Vocabulary read_lines(std::string_view where, std::string text, VocabularyFormat format, std::int64_t size,
                      std::string file) {
  std::string_view rest = body_of(text);
  if (rest.empty()) fail(where, "expected tokens, got an empty file");
  if (format == VocabularyFormat::automatic) refuse_other_formats(where, rest);
  if (format == VocabularyFormat::sentencepiece && ends_lines_with_cr(rest))
    fail(where, "expected lines that end in LF, got lines that end in CR alone");
  std::vector<Token> tokens;
  tokens.reserve(std::min<std::size_t>(std::count(rest.begin(), rest.end(), '\n'), rest.size() / 2) + 1);
  while (!rest.empty() && std::ssize(tokens) != size) {
    std::string_view line = take_line(rest);
    if (line.empty()) fail(where, "line {}: expected a token, got an empty line", tokens.size() + 1);
    if (format == VocabularyFormat::sentencepiece) line = without_score(where, line, tokens.size() + 1);
    tokens.push_back({static_cast<std::uint32_t>(line.data() - text.data()),
                      static_cast<std::uint32_t>(line.size()), static_cast<std::uint32_t>(tokens.size())});
  }
  const std::int64_t count = std::ssize(tokens);
  return TokenList::wrap(std::make_shared<const TokenList>(std::move(text), std::move(tokens), count,
                                                           TokenList::Origin{std::move(file), true}));
}

std::int64_t id_in(std::string_view where, std::string_view token, const JsonValue& value) {
  if (!value.is(Kind::whole) || value.whole > kMaxTokenId)
    fail(where, "token {}: expected an id from 0 to {}, got {}", in_quotes(token), kMaxTokenId,
         value.describe());
  return static_cast<std::int64_t>(value.whole);
}

/// What must be known of a JSON file before its tokens are read.
struct TokenizerOutline {
  struct Added {
    std::optional<std::string> text{};
    std::optional<std::int64_t> id{};
  };
  bool is_tokenizer = false;
  std::vector<Added> added;

  TokenizerOutline(std::string_view where, std::string_view text) {
    scan_json(where, text, [&](JsonPath path, const JsonValue& value) {
      if (path.empty() && !value.is(Kind::object))
        fail(where, "expected an object of tokens and ids, or a tokenizer, got {}", value.describe());
      if (path.size() == 1 && path[0].key == "model") is_tokenizer = value.is(Kind::object);
      if (path.size() < 2 || path[0].key != "added_tokens") return;
      if (path.size() == 2) added.emplace_back();
      if (path.size() != 3) return;
      if (path[2].key == "content" && value.is(Kind::string)) added.back().text = value.text;
      if (path[2].key == "id") added.back().id = id_in(where, "added_tokens", value);
    });
  }
};

Vocabulary read_json(std::string_view where, std::string_view text, std::int64_t size, std::string file) {
  const TokenizerOutline outline(where, text);
  TokenCollector collector(where);
  std::set<std::string_view> added_texts;
  std::set<std::int64_t> added_ids;
  for (const auto& added : outline.added) {
    if (!added.text || !added.id) fail(where, "expected an id and a content in each of added_tokens");
    collector.add(*added.text, *added.id);
    added_texts.insert(*added.text);
    added_ids.insert(*added.id);
  }
  bool has_tokens = false;
  const auto add = [&](std::string_view token, std::int64_t id) {
    has_tokens = true;
    // An added token takes the place of the model's, as it does when the tokenizer runs.
    if (!added_texts.contains(token) && !added_ids.contains(id)) collector.add(token, id);
  };
  scan_json(where, text, [&](JsonPath path, const JsonValue& value) {
    if (outline.is_tokenizer) {
      if (path.size() < 3 || path[0].key != "model" || path[1].key != "vocab") return;
      path = path.subspan(2);
    }
    if (path.empty()) return;
    if (!path[0].in_array) return add(path[0].key, id_in(where, path[0].key, value));
    // A unigram model lists [token, score].
    const bool is_token = path.size() == 2 && path[1].index == 0;
    if ((path.size() == 1 && !value.is(Kind::array)) || (is_token && !value.is(Kind::string)))
      fail(where, "id {}: expected [token, score], got {}", path[0].index, value.describe());
    if (is_token) add(value.text, static_cast<std::int64_t>(path[0].index));
  });
  if (!has_tokens) fail(where, "expected tokens{}, got none", outline.is_tokenizer ? " in model.vocab" : "");
  return collector.finish(size, {std::move(file), false});
}

VocabularyFormat format_by_extension(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (extension == ".json") return VocabularyFormat::json;
  return extension == ".vocab" ? VocabularyFormat::sentencepiece : VocabularyFormat::automatic;
}

}  // namespace

Vocabulary read_vocabulary(std::string_view function, const std::filesystem::path& path,
                           const LoadVocabularyOptions& options) {
  const VocabularyFormat format =
      options.format == VocabularyFormat::automatic ? format_by_extension(path) : options.format;
  const InputFile file(function, path);
  std::string text = file.read_all(kMaxVocabularyBytes);
  std::string name = fmt::format("'{}'", printable(path.string()));
  if (format == VocabularyFormat::json) return read_json(file.where(), text, options.size, std::move(name));
  return read_lines(file.where(), std::move(text), format, options.size, std::move(name));
}

}  // namespace detail

Vocabulary load_vocabulary(const std::filesystem::path& path, const LoadVocabularyOptions& options) {
  const detail::Arguments arguments("load_vocabulary");
  if (options.size < 1 && options.size != -1)
    arguments.refuse("size", "positive, or -1 for all", std::to_string(options.size));
  Vocabulary vocabulary = detail::read_vocabulary("load_vocabulary", path, options);
  if (options.size > vocabulary.size()) {
    arguments.refuse("size", fmt::format("at most {}, the size of '{}'", vocabulary.size(), path.string()),
                     std::to_string(options.size));
  }
  return vocabulary;
}

}  // namespace optx
