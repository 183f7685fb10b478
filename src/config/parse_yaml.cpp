#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "config/node_builder.hpp"
#include "support/messages.hpp"

namespace optx::detail {
namespace {

std::size_t line_of(const YAML::Mark& mark) { return mark.line + 1; }

/// Tells UTF-16 as YAML does: by a byte-order mark, or by a zero byte in the first character.
bool is_utf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         text.substr(0, 2).find('\0') != std::string_view::npos;
}

/// Takes the first word, and the blanks after it, off `text`.
std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n,]}"));
  text.remove_prefix(std::min(text.find_first_not_of(" \t", word.size()), text.size()));
  return word;
}

/// The word at the start of `source`, if YAML took all or part of it for a tag where a value was meant: !bias
/// is a tag with the value "", and !bias\d is one with the value \d. The parser's events do not tell these
/// from a tag that is followed by its value.
std::optional<std::string_view> swallowed_word(std::string_view source, std::string_view value) {
  if (source.starts_with('&')) take_word(source);
  if (!source.starts_with('!') || source.starts_with("!<")) return std::nullopt;
  const std::string_view word = take_word(source);
  if (source.starts_with('&')) take_word(source);
  const bool is_quoted = source.starts_with('"') || source.starts_with('\'');
  const bool has_more_than_tag = std::any_of(word.begin(), word.end(), [](char c) {
    return (c & 0x80) != 0 || std::string_view("^\\|<>`{[").find(c) != std::string_view::npos;
  });
  const bool swallows = value.empty() ? !is_quoted : has_more_than_tag;
  return swallows ? std::optional(word) : std::nullopt;
}

class YamlEvents : public YAML::EventHandler {
 public:
  YamlEvents(std::string_view text, NodeBuilder& builder) : text_(text), builder_(builder) {}

  /// Where the document starts, if there was one.
  std::optional<YAML::Mark> start;

  void OnDocumentStart(const YAML::Mark& mark) override { start = mark; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.scalar(ConfigNode::Kind::null, "", line_of(mark), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.alias(anchor, line_of(mark));
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    using Kind = ConfigNode::Kind;
    const bool is_text = tag == "tag:yaml.org,2002:str";
    const bool is_null = tag == "tag:yaml.org,2002:null" || tag == "tag:yaml.org,2002:python/none";
    if (is_null && value.empty()) return OnNull(mark, anchor);
    if (const auto word = is_text ? std::nullopt : swallowed(mark, tag, value))
      return builder_.scalar(Kind::tag, std::string(*word), line_of(mark), anchor);
    builder_.scalar(is_text || tag == "!" ? Kind::quoted : Kind::plain, value, line_of(mark), anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    builder_.open(ConfigNode::Kind::list, line_of(mark), anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    builder_.open(ConfigNode::Kind::map, line_of(mark), anchor);
  }
  void OnSequenceEnd() override { builder_.close(); }
  void OnMapEnd() override { builder_.close(); }

 private:
  std::optional<std::string_view> swallowed(const YAML::Mark& mark, std::string_view tag,
                                            std::string_view value) const {
    // The marks of UTF-16 text are not positions in it, which leaves the tag itself to go by.
    const std::string_view source =
        is_utf16_ ? (tag == "!" ? "" : tag) : text_.substr(std::min<std::size_t>(mark.pos, text_.size()));
    return swallowed_word(source, value);
  }

  std::string_view text_;
  bool is_utf16_ = is_utf16(text_);
  NodeBuilder& builder_;
};

/// Parses the first document, which only empty ones may follow.
ConfigNode only_document(const std::string& text, const Place& origin) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  std::optional<ConfigNode> root;
  for (int last_start = -1;;) {
    NodeBuilder builder(origin);
    YamlEvents events(text, builder);
    parser.HandleNextDocument(events);
    if (!events.start) return root.value_or(builder.root());
    if (root && !builder.root().is_null())
      fail_at(builder.root().place, "", "expected one YAML document, got another");
    // At a token that can start no value, yaml-cpp reports empty documents for ever.
    if (std::exchange(last_start, events.start->pos) == events.start->pos)
      throw YAML::ParserException(*events.start, "unexpected text after the document");
    if (!root) root = builder.root();
  }
}

/// yaml-cpp holds all of a bracketed list or map in memory, at some 200 bytes a mark, before its first event.
/// So text with very many marks is first read in part. Marks in a comment or in quotes meet no
/// limit, and a longer part is tried.
void try_in_parts(const std::string& text, const Place& origin) {
  constexpr std::size_t kLongestStride = 8 * max_config_values;
  std::size_t stride = 2 * max_config_values, marks = 0;
  std::string last_error;
  for (std::size_t at = 0; (at = text.find_first_of(",[]{}:?&*!\"'", at)) != std::string::npos; ++at) {
    if (++marks < stride) continue;
    marks = 0;
    stride = std::min(2 * stride, kLongestStride);
    try {
      // A whole number of characters of UTF-16 too. Before a final line break, a quote may stay open.
      only_document(text.substr(0, at / 4 * 4) + '\n', origin);
    } catch (const YAML::Exception& error) {
      // The cut may be the cause, but not twice at the same line and column.
      if (std::exchange(last_error, error.what()) == error.what()) throw;
    }
  }
}

}  // namespace

ConfigNode parse_yaml(std::string_view text, const Place& origin) {
  // The parser's marks do not count a byte order mark.
  std::string yaml(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  if (!is_utf16(yaml)) {
    // yaml-cpp takes the first for the start of an escape, and the second for the end of the text.
    if (const std::size_t at = yaml.find_first_of(std::string_view("\0\4", 2)); at != std::string::npos) {
      NodeBuilder(origin).fail(
          1 + static_cast<std::size_t>(std::ranges::count(yaml.substr(0, at), '\n')),
          "not valid YAML: expected text, got the byte " + printable(yaml.substr(at, 1)));
    }
    if (yaml.find('\n') == std::string::npos) std::replace(yaml.begin(), yaml.end(), '\r', '\n');
    // Before a final line break, yaml-cpp lets an unclosed quote swallow the rest of the file.
    yaml.erase(yaml.find_last_not_of(" \t\r\n") + 1);
  }
  try {
    try_in_parts(yaml, origin);
    return only_document(yaml, origin);
  } catch (const YAML::Exception& error) {
    NodeBuilder(origin).fail(line_of(error.mark),
                             "not valid YAML: " + shortened(error.msg) +
                                 "; the usual causes are tabs, no-break spaces, a Markdown fence, and a "
                                 "regular expression without quotes, whose '*' starts an alias");
  }
}

}  // namespace optx::detail
