#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "config/node_builder.hpp"

namespace optx::detail {
namespace {

using Json = nlohmann::json;

/// A handler for Json::sax_parse, which learns the line from how far `stream` has been read.
class JsonEvents {
 public:
  JsonEvents(std::string_view text, std::istream& stream, NodeBuilder& builder)
      : text_(text), stream_(stream), builder_(builder) {}

  bool null() { return scalar(ConfigNode::Kind::null, ""); }
  bool boolean(bool value) { return scalar(ConfigNode::Kind::plain, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return scalar(ConfigNode::Kind::plain, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return scalar(ConfigNode::Kind::plain, std::to_string(value)); }
  // The parser's own spelling has the locale's decimal point.
  bool number_float(double value, const std::string&) {
    return scalar(ConfigNode::Kind::plain, number_node(value).text);
  }
  bool string(const std::string& value) { return scalar(ConfigNode::Kind::quoted, value); }
  bool key(const std::string& value) { return string(value); }
  static bool binary(const Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return open(ConfigNode::Kind::map); }
  bool start_array(std::size_t) { return open(ConfigNode::Kind::list); }
  bool end_object() { return end_array(); }
  bool end_array() {
    builder_.close();
    return true;
  }
  bool parse_error(std::size_t, const std::string&, const Json::exception& error) {
    const std::string message = error.what();
    builder_.fail(line(), "not valid JSON:" + message.substr(message.find(']') + 1, 300));
  }

 private:
  bool scalar(ConfigNode::Kind kind, std::string text) {
    builder_.scalar(kind, std::move(text), line());
    return true;
  }
  bool open(ConfigNode::Kind kind) {
    builder_.open(kind, line());
    return true;
  }
  std::size_t line() {
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    // The last character read may be the one that ended a number.
    for (; counted_ + 1 < read; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  std::string_view text_;
  std::istream& stream_;
  NodeBuilder& builder_;
  std::streamoff counted_ = 0;
  std::size_t line_ = 1;
};

}  // namespace

ConfigNode parse_json(std::string_view text, const Place& origin) {
  std::istringstream stream{std::string(text)};
  NodeBuilder builder(origin);
  // The parser would take a zero byte for the end of the text.
  if (const std::size_t at = text.find('\0'); text.find_first_not_of('\0', at) != std::string_view::npos) {
    builder.fail(1 + static_cast<std::size_t>(std::ranges::count(text.substr(0, at), '\n')),
                 "not valid JSON: expected text in UTF-8, got a zero byte");
  }
  JsonEvents events(text, stream, builder);
  Json::sax_parse(stream, &events, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return builder.root();
}

}  // namespace optx::detail
