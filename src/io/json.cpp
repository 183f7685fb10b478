#include "io/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "support/hash.hpp"
#include "support/messages.hpp"

namespace optx::detail {
namespace {

using Json = nlohmann::json;
using Kind = JsonValue::Kind;

/// The keys of the open objects, in two flat arrays: a set would allocate for each of millions of keys.
class OpenKeys {
 public:
  void add(std::string_view key) {
    keys_.push_back({hash_text(0, key), static_cast<std::uint32_t>(text_.size()),
                     static_cast<std::uint32_t>(key.size())});
    text_ += key;
  }

  /// Forgets the last `count` keys, and refuses a repeat among them.
  void close(std::string_view where, std::size_t count) {
    if (count == 0) return;
    const auto first = keys_.end() - static_cast<std::ptrdiff_t>(count);
    const std::size_t text_start = first->begin;
    std::sort(first, keys_.end(), [&](const Key& a, const Key& b) {
      return a.hash != b.hash ? a.hash < b.hash : text(a) < text(b);
    });
    const auto repeat = std::adjacent_find(first, keys_.end(), [&](const Key& a, const Key& b) {
      return a.hash == b.hash && text(a) == text(b);
    });
    if (repeat != keys_.end()) fail_damaged(where, "the key {} is repeated", in_quotes(text(*repeat)));
    keys_.erase(first, keys_.end());
    text_.resize(text_start);
  }

 private:
  struct Key {
    std::uint64_t hash;
    std::uint32_t begin;
    std::uint32_t length;
  };

  std::string_view text(const Key& key) const { return {text_.data() + key.begin, key.length}; }

  std::string text_;
  std::vector<Key> keys_;
};

/// nlohmann's SAX interface.
class JsonScanner {
 public:
  JsonScanner(std::string_view where, FunctionRef<void(JsonPath, const JsonValue&)> visit,
              std::size_t most_values)
      : where_(where), visit_(visit), most_values_(most_values) {}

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
    keys_.add(text);
    path_.back().key = text;
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) const {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);  // The exception's id.
    reason = reason.substr(0, reason.find("; last read"));
    // The parser quotes a number that is too large in full.
    fail_damaged(where_, "expected JSON: {}; the usual cause is an unfinished download or a Git LFS pointer",
                 shortened(reason, 300));
  }

 private:
  void visit(const JsonValue& value) {
    if (++values_ > most_values_) fail(where_, "expected JSON of at most {} values, got more", most_values_);
    visit_(path_, value);
  }

  bool scalar(const JsonValue& value) {
    visit(value);
    return advance();
  }

  bool open(Kind kind) {
    if (path_.size() == kMaxFileDepth)
      fail_damaged(where_, "expected JSON nested at most {} deep, got more", kMaxFileDepth);
    visit({kind});
    path_.push_back({"", 0, kind == Kind::array});
    return true;
  }

  bool close() {
    if (!path_.back().in_array) keys_.close(where_, path_.back().index);
    path_.pop_back();
    return advance();
  }

  bool advance() {
    if (!path_.empty()) ++path_.back().index;
    return true;
  }

  std::string_view where_;
  FunctionRef<void(JsonPath, const JsonValue&)> visit_;
  std::size_t most_values_;
  std::size_t values_ = 0;
  std::vector<JsonStep> path_;
  OpenKeys keys_;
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
               FunctionRef<void(JsonPath, const JsonValue&)> visit, std::size_t most_values) {
  // The parser would take a zero byte for the end of the text.
  if (const std::size_t at = text.find('\0'); at != std::string_view::npos)
    fail_damaged(where, "expected JSON in UTF-8, got a zero byte at offset {}", at);
  const auto scan = [&](FunctionRef<void(JsonPath, const JsonValue&)> each) {
    JsonScanner scanner(where, each, most_values);
    Json::sax_parse(text.begin(), text.end(), &scanner);
  };
  // Counting is far cheaper than what readers do, so too long a text is refused before they start. A value
  // and its comma take two bytes.
  if (text.size() / 2 >= most_values) scan([](JsonPath, const JsonValue&) {});
  scan(visit);
}

std::string json_string(std::string_view where, std::string_view text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail(where, "expected names and metadata in UTF-8, got {}", in_quotes(text));
  }
}

}  // namespace optx::detail
