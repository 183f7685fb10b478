#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "config/node_builder.hpp"

namespace optx::detail {

ConfigNode parse_json(std::string_view text, const Place& origin) {
  using Json = nlohmann::json;
  using Event = Json::parse_event_t;
  using Kind = ConfigNode::Kind;
  NodeBuilder builder(origin);
  // The parser would take a zero byte for the end of the text.
  if (const std::size_t at = text.find('\0'); text.find_first_not_of('\0', at) != std::string_view::npos) {
    builder.fail(1 + static_cast<std::size_t>(std::ranges::count(text.substr(0, at), '\n')),
                 "not valid JSON: expected text in UTF-8, got a zero byte");
  }
  std::istringstream stream{std::string(text)};
  auto line = [&, counted = std::streamoff{0}, number = std::size_t{1}]() mutable {
    const std::streamoff read = stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    // The last character read may be the one that ended a number.
    for (; counted + 1 < read; ++counted) number += text[counted] == '\n' ? 1 : 0;
    return number;
  };
  const auto add = [&](int, Event event, const Json& value) {
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (opens) {
      builder.open(event == Event::object_start ? Kind::map : Kind::list, line());
    } else if (event == Event::object_end || event == Event::array_end) {
      builder.close();
    } else if (value.is_string()) {
      builder.scalar(Kind::quoted, value.get<std::string>(), line());
    } else if (value.is_null()) {
      builder.scalar(Kind::null, "", line());
    } else {
      builder.scalar(Kind::plain,
                     value.is_number_float() ? number_node(value.get<double>()).text : value.dump(), line());
    }
    // The parser drops each finished value. If it kept them, each object's end would search all its siblings.
    return opens || event == Event::key;
  };
  try {
    [[maybe_unused]] const Json dropped =
        Json::parse(stream, add, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string message = error.what();
    builder.fail(line(), "not valid JSON:" + message.substr(message.find(']') + 1, 300));
  }
  return builder.root();
}

}  // namespace optx::detail
