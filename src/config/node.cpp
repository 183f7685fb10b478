#include "config/node.hpp"

#include <fmt/format.h>

#include <cmath>

#include "support/messages.hpp"
#include "support/text.hpp"

namespace optx::detail {

ConfigNode ConfigNode::list(std::vector<ConfigNode> items, Place place) {
  return {.kind = Kind::list,
          .place = std::move(place),
          .shared_children = std::make_shared<const std::vector<ConfigNode>>(std::move(items))};
}

ConfigNode ConfigNode::map(std::vector<ConfigNode> entries, Place place) {
  ConfigNode node = list(std::move(entries), std::move(place));
  node.kind = Kind::map;
  return node;
}

std::span<const ConfigNode> ConfigNode::children() const {
  if (!shared_children) return {};
  return *shared_children;
}

const ConfigNode* ConfigNode::find(std::string_view name) const {
  if (!is_map()) return nullptr;
  for (const ConfigNode& child : children()) {
    if (child.key == name) return &child;
  }
  return nullptr;
}

bool ConfigNode::has(std::string_view name) const {
  const ConfigNode* child = find(name);
  return child != nullptr && !child->is_null();
}

ConfigNode ConfigNode::named(std::string_view name) const {
  ConfigNode copy = *this;
  copy.key = name;
  return copy;
}

std::string ConfigNode::digits() const {
  if (kind != Kind::plain || text.starts_with('_') || text.starts_with("+-")) return {};
  std::string result = text.substr(text.starts_with('+') ? 1 : 0);
  std::erase(result, '_');
  return result;
}

std::optional<double> ConfigNode::number() const {
  // JSON has no infinity, so YAML's spelling counts in quotes too.
  for (const std::string_view infinity : {".inf", ".Inf", ".INF"}) {
    const bool has_sign = text.starts_with('-') || text.starts_with('+');
    if (std::string_view(text).substr(has_sign ? 1 : 0) == infinity)
      return text[0] == '-' ? -HUGE_VAL : HUGE_VAL;
  }
  const std::string spelling = digits();
  const char* last = spelling.data() + spelling.size();
  double value = 0;
  const auto [end, error] = read_number(spelling.data(), last, value);
  if (error != std::errc() || end != last || std::isnan(value)) return std::nullopt;
  return value;
}

std::optional<bool> ConfigNode::truth() const {
  if (kind != Kind::plain) return std::nullopt;
  for (const char* word : {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"}) {
    if (text == word) return true;
  }
  for (const char* word : {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"}) {
    if (text == word) return false;
  }
  return std::nullopt;
}

std::string ConfigNode::describe() const {
  if (is_null()) return "nothing";
  if (is_list()) return "a list";
  if (is_map()) return "a mapping";
  const char* sort = kind == Kind::quoted ? "the text " : kind == Kind::tag ? "the YAML tag " : "";
  return fmt::format("{}'{}'", sort, shortened(text, 60));
}

ConfigNode number_node(double value) {
  if (std::isinf(value)) return {ConfigNode::Kind::plain, value < 0 ? "-.inf" : ".inf"};
  std::string text = fmt::format("{}", value);
  // Readers of YAML 1.1 take a number without a point for an integer or for text.
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return {ConfigNode::Kind::plain, std::move(text)};
}

void fail_at(const Place& place, std::string_view path, std::string_view message) {
  std::string where = place.source ? printable(*place.source) : "config";
  if (place.line > 0) where += fmt::format(":{}", place.line);
  if (!path.empty()) where += fmt::format(": {}", shortened(path, 500));
  // A factory's own message may quote a label or a name in full.
  throw Error(fmt::format("{}: {}", where, shortened(message, 1000)));
}

std::string join_path(std::string_view path, std::string_view key) {
  return fmt::format("{}{}{}", path, path.empty() ? "" : ".", shortened(key, 100));
}

}  // namespace optx::detail
