#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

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
    builder_.scalar(Node::Kind::null, "", line_of(mark), anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    builder_.alias(anchor, line_of(mark));
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    const bool quoted = tag == "!" || tag == "tag:yaml.org,2002:str";
    builder_.scalar(quoted ? Node::Kind::quoted : Node::Kind::plain, value, line_of(mark), anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    builder_.open(Node::Kind::list, line_of(mark), anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    builder_.open(Node::Kind::map, line_of(mark), anchor);
  }
  void OnSequenceEnd() override { builder_.close(); }
  void OnMapEnd() override { builder_.close(); }

 private:
  NodeBuilder& builder_;
};

Node next_document(YAML::Parser& parser, const Place& origin) {
  NodeBuilder builder(origin);
  Events events(builder);
  try {
    parser.HandleNextDocument(events);
  } catch (const YAML::Exception& error) {
    builder.fail(line_of(error.mark), "not valid YAML: " + error.msg);
  }
  return builder.root();
}

}  // namespace

Node parse_yaml(std::string_view text, const Place& origin) {
  std::istringstream stream{std::string(text)};
  YAML::Parser parser(stream);
  Node root = next_document(parser, origin);
  const Node second = next_document(parser, origin);
  if (!second.is_null()) fail_at(second.place, "", "expected one YAML document, got a second");
  return root;
}

}  // namespace optx::detail
