#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "config/node_builder.hpp"

namespace optx::detail {
namespace {

std::size_t line_of(const YAML::Mark& mark) { return mark.line + 1; }

class Events : public YAML::EventHandler {
 public:
  explicit Events(NodeBuilder& builder) : builder_(builder) {}

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.scalar(ConfigNode::Kind::null, "", line_of(mark), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.alias(anchor, line_of(mark));
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    const bool quoted = tag == "!" || tag == "tag:yaml.org,2002:str";
    builder_.scalar(quoted ? ConfigNode::Kind::quoted : ConfigNode::Kind::plain, value, line_of(mark),
                    anchor);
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
  NodeBuilder& builder_;
};

ConfigNode next_document(YAML::Parser& parser, const Place& origin) {
  NodeBuilder builder(origin);
  Events events(builder);
  parser.HandleNextDocument(events);
  return builder.root();
}

ConfigNode only_document(const std::string& text, const Place& origin) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  ConfigNode root = next_document(parser, origin);
  const ConfigNode second = next_document(parser, origin);
  if (!second.is_null()) fail_at(second.place, "", "expected one YAML document, got a second");
  return root;
}

/// yaml-cpp scans a whole line of brackets before its first event, so a suspect start is tried on its own.
void refuse_deep_start(const std::string& text, const Place& origin) {
  std::size_t depth = 0, length = 0;
  for (; length < text.size() && depth < max_config_depth * max_config_depth; ++length) {
    if (text[length] == '[' || text[length] == '{') ++depth;
    if ((text[length] == ']' || text[length] == '}') && depth > 0) --depth;
  }
  if (length == text.size()) return;
  try {
    only_document(text.substr(0, length), origin);
  } catch (const YAML::Exception&) {
    return;  // The cut may be the cause.
  }
}

/// Names what pasting or an editor may have left on a line that failed to parse, or before it.
std::string likely_cause(const std::string& text, std::size_t number) {
  std::istringstream stream(text);
  std::string line, cause;
  for (std::size_t i = 1; i <= number && std::getline(stream, line); ++i) {
    // A no-break space after a key is noticed only at a later key.
    if (line.find("\xC2\xA0") < line.find('#'))
      cause = " (line " + std::to_string(i) + " has a no-break space)";
  }
  if (line.starts_with("```")) return " (remove the Markdown fence)";
  if (line.find('\t') < line.find_first_not_of(" \t")) return " (indent with spaces, not tabs)";
  return cause;
}

}  // namespace

ConfigNode parse_yaml(std::string_view text, const Place& origin) {
  std::string yaml(text);
  if (yaml.find('\0') == std::string::npos) {  // Not UTF-16.
    if (yaml.find('\n') == std::string::npos) std::replace(yaml.begin(), yaml.end(), '\r', '\n');
    // Before a final line break, yaml-cpp lets an unclosed quote swallow the rest of the file.
    yaml.erase(yaml.find_last_not_of(" \t\r\n") + 1);
  }
  refuse_deep_start(yaml, origin);
  try {
    return only_document(yaml, origin);
  } catch (const YAML::Exception& error) {
    const std::size_t line = line_of(error.mark);
    NodeBuilder(origin).fail(line, "not valid YAML: " + error.msg + likely_cause(yaml, line));
  }
}

}  // namespace optx::detail
