// Writes a ConfigNode as YAML or JSON.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "config/node.hpp"
#include "support/utf8.hpp"

namespace optx::detail {
namespace {

/// In double quotes, with the escapes that YAML and JSON share.
std::string quote(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (code && is_control(*code)) {
      result += fmt::format("\\u{:04x}", *code);
    } else {
      if (text[0] == '"' || text[0] == '\\') result += '\\';
      result += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return result + '"';
}

/// Text needs no quotes in YAML if it is a word that means nothing else.
std::string yaml_text(const std::string& text) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_word = [&](char c) { return is_letter(c) || c == '_' || (c >= '0' && c <= '9'); };
  const ConfigNode plain{ConfigNode::Kind::plain, text};
  const bool bare = !text.empty() && is_letter(text[0]) && std::all_of(text.begin(), text.end(), is_word) &&
                    !plain.truth() && !plain.number() && text != "null" && text != "Null" && text != "NULL";
  return bare ? text : quote(text);
}

template <class Integer>
std::optional<std::string> respell(const std::string& digits) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return std::to_string(value);
}

std::string json_scalar(const ConfigNode& node) {
  if (node.is_null()) return "null";
  if (const auto truth = node.truth()) return *truth ? "true" : "false";
  if (const auto whole = respell<std::int64_t>(node.digits())) return *whole;
  if (const auto whole = respell<std::uint64_t>(node.digits())) return *whole;
  const auto number = node.number();
  if (!number) return quote(node.text);
  return std::isinf(*number) ? quote(number_node(*number).text) : number_node(*number).text;
}

bool is_leaf(const ConfigNode& node) { return node.children().empty(); }

bool fits_a_line(const ConfigNode& node) {
  return is_leaf(node) ||
         (node.is_list() && std::all_of(node.children().begin(), node.children().end(), is_leaf));
}

std::string one_line(const ConfigNode& node, bool json) {
  if (node.is_map()) return "{}";
  if (node.is_list()) {
    std::string items;
    for (const ConfigNode& item : node.children())
      items += (items.empty() ? "" : ", ") + one_line(item, json);
    return "[" + items + "]";
  }
  if (json || node.is_null()) return json_scalar(node);
  return node.kind == ConfigNode::Kind::plain && (node.number() || node.truth()) ? node.text
                                                                                 : yaml_text(node.text);
}

/// Continues the current line, which is already indented.
void append_yaml(std::string& out, const ConfigNode& node, std::size_t indent) {
  if (fits_a_line(node)) {
    out += one_line(node, false) + '\n';
    return;
  }
  for (const ConfigNode& child : node.children()) {
    if (&child != node.children().data()) out.append(indent, ' ');
    if (node.is_list()) {
      out += "- ";
    } else {
      out += yaml_text(child.key) + (fits_a_line(child) ? ": " : ":\n" + std::string(indent + 2, ' '));
    }
    append_yaml(out, child, indent + 2);
  }
}

void append_json(std::string& out, const ConfigNode& node, std::size_t indent) {
  if (fits_a_line(node)) {
    out += one_line(node, true);
    return;
  }
  out += node.is_map() ? '{' : '[';
  for (const ConfigNode& child : node.children()) {
    out += (&child == node.children().data() ? "\n" : ",\n") + std::string(indent + 2, ' ');
    if (node.is_map()) out += quote(child.key) + ": ";
    append_json(out, child, indent + 2);
  }
  out += '\n' + std::string(indent, ' ') + (node.is_map() ? '}' : ']');
}

}  // namespace

std::string write_yaml(const ConfigNode& node) {
  std::string out;
  append_yaml(out, node, 0);
  return out;
}

std::string write_json(const ConfigNode& node) {
  std::string out;
  append_json(out, node, 0);
  return out + '\n';
}

}  // namespace optx::detail
