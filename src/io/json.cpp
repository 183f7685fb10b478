#include "io/json.hpp"

#include <nlohmann/json.hpp>
#include <unordered_set>
#include <vector>

#include "io/foreign_file.hpp"
#include "io/messages.hpp"

namespace optx::detail {
namespace {

using Json = nlohmann::json;
using Kind = JsonValue::Kind;

/// nlohmann's SAX interface.
class JsonScanner {
 public:
  JsonScanner(std::string_view where, FunctionRef<void(JsonPath, const JsonValue&)> visit)
      : where_(where), visit_(visit) {}

  bool null() { return scalar({Kind::null}); }
  bool boolean(bool value) { return scalar({Kind::boolean, value ? "true" : "false"}); }
  bool number_integer(std::int64_t value) { return scalar({Kind::number, std::to_string(value)}); }
  bool number_unsigned(std::uint64_t value) { return scalar({Kind::whole, {}, value}); }
  bool number_float(double, const std::string& text) { return scalar({Kind::number, text}); }
  bool string(const std::string& text) { return scalar({Kind::string, text}); }
  static bool binary(const Json::binary_t&) { return false; }
  bool start_object(std::size_t) { return open(Kind::object); }
  bool start_array(std::size_t) { return open(Kind::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(const std::string& text) {
    if (!keys_.back().insert(text).second) fail_damaged(where_, "the key {} is repeated", in_quotes(text));
    path_.back().key = text;
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) const {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);  // The exception's id.
    fail_damaged(where_, "expected JSON: {}", printable(reason.substr(0, reason.find("; last read"))));
  }

 private:
  bool scalar(const JsonValue& value) {
    visit_(path_, value);
    return advance();
  }

  bool open(Kind kind) {
    if (path_.size() == kMaxFileDepth)
      fail_damaged(where_, "expected JSON nested at most {} deep, got more", kMaxFileDepth);
    visit_(path_, {kind});
    path_.push_back({"", 0, kind == Kind::array});
    keys_.emplace_back();
    return true;
  }

  bool close() {
    path_.pop_back();
    keys_.pop_back();
    return advance();
  }

  bool advance() {
    if (!path_.empty()) ++path_.back().index;
    return true;
  }

  std::string_view where_;
  FunctionRef<void(JsonPath, const JsonValue&)> visit_;
  std::vector<JsonStep> path_;
  std::vector<std::unordered_set<std::string>> keys_;
};

}  // namespace

std::string JsonValue::describe() const {
  switch (kind) {
    case Kind::object:
      return "an object";
    case Kind::array:
      return "an array";
    case Kind::string:
      return in_quotes(text);
    case Kind::whole:
      return std::to_string(whole);
    case Kind::null:
      return "null";
    default:
      return std::string(text.substr(0, 40));
  }
}

void scan_json(std::string_view where, std::string_view text,
               FunctionRef<void(JsonPath, const JsonValue&)> visit) {
  if (const std::optional<ForeignFile> foreign = foreign_file(text))
    fail_damaged(where, "expected JSON, got {}", foreign->what);
  // The parser would take it for the end of the text.
  if (const std::size_t at = text.find('\0'); at != std::string_view::npos)
    fail_damaged(where, "expected JSON in UTF-8, got a zero byte at offset {}", at);
  JsonScanner scanner(where, visit);
  Json::sax_parse(text.begin(), text.end(), &scanner);
}

std::string json_string(std::string_view where, std::string_view text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    const std::string repaired = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
    fail(where, "expected names and metadata in UTF-8, got {}",
         in_quotes(std::string_view(repaired).substr(1, repaired.size() - 2)));
  }
}

}  // namespace optx::detail
