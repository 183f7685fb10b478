// Writes a ConfigNode as YAML or JSON.
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "config/node.hpp"
#include "support/messages.hpp"
#include "support/text.hpp"

namespace optx::detail {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// Refuses text in which the emitter would replace a character.
std::string unicode(const std::string& text, const Place& place) {
  if (std::ranges::none_of(text, [](char c) { return (c & 0x80) != 0; })) return text;
  YAML::Emitter out;
  out << YAML::DoubleQuoted << text;
  if (YAML::Load(out.c_str()).Scalar() == text) return text;
  fail_at(place, "", "expected text in UTF-8, got " + in_quotes(text) + "; save the file as UTF-8");
}

/// Quotes all text but a word that means nothing else. The emitter alone would leave 1e3 and yes bare.
void emit_text(YAML::Emitter& out, const std::string& text, const Place& place) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_word = [&](char c) { return is_letter(c) || c == '_' || (c >= '0' && c <= '9'); };
  const ConfigNode plain{ConfigNode::Kind::plain, text};
  if (!is_letter(text[0]) || !std::ranges::all_of(text, is_word) || plain.truth() || plain.number())
    out << YAML::DoubleQuoted;
  out << unicode(text, place);
}

void emit(YAML::Emitter& out, const ConfigNode& node) {
  if (node.is_list() || node.is_map()) {
    const auto fits_line = [&](const ConfigNode& child) {
      return node.is_list() && child.children().empty();
    };
    if (std::ranges::all_of(node.children(), fits_line)) out << YAML::Flow;
    out << (node.is_map() ? YAML::BeginMap : YAML::BeginSeq);
    for (const ConfigNode& child : node.children()) {
      if (node.is_map()) emit_text(out, child.key, child.place);
      emit(out, child);
    }
    out << (node.is_map() ? YAML::EndMap : YAML::EndSeq);
  } else if (node.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else if (node.kind == ConfigNode::Kind::plain && (node.number() || node.truth())) {
    out << node.text;
  } else {
    emit_text(out, node.text, node.place);
  }
}

template <class Integer>
std::optional<Integer> integer_in(const std::string& digits) {
  Integer value = 0;
  const auto [end, error] = read_number(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

OrderedJson json_of(const ConfigNode& node) {
  if (node.is_list()) {
    OrderedJson::array_t items;
    for (const ConfigNode& item : node.children()) items.push_back(json_of(item));
    return items;
  }
  if (node.is_map()) {
    OrderedJson::object_t entries;  // Filled as the vector that it is, since `emplace` searches all keys.
    entries.reserve(node.children().size());
    for (const ConfigNode& entry : node.children())
      entries.emplace_back(unicode(entry.key, entry.place), json_of(entry));
    return entries;
  }
  if (node.is_null()) return nullptr;
  if (const auto truth = node.truth()) return *truth;
  if (const auto whole = integer_in<std::int64_t>(node.digits())) return *whole;
  if (const auto whole = integer_in<std::uint64_t>(node.digits())) return *whole;
  const auto number = node.number();
  if (!number) return unicode(node.text, node.place);
  return std::isinf(*number) ? OrderedJson(number_node(*number).text) : OrderedJson(*number);
}

}  // namespace

std::string write_yaml(const ConfigNode& node) {
  YAML::Emitter out;
  emit(out, node);
  return std::string(out.c_str(), out.size()) + '\n';
}

std::string write_json(const ConfigNode& node, bool ascii) {
  return json_of(node).dump(2, ' ', ascii) + '\n';
}

}  // namespace optx::detail
