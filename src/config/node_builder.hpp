#pragma once

#include <unordered_map>

#include "config/node.hpp"

namespace optx::detail {

/// Builds a ConfigNode from a parser's events, within the limits of size and nesting. In a map, keys and
/// values arrive in turn. An anchor of 0 is none.
class NodeBuilder {
 public:
  explicit NodeBuilder(Place origin) : origin_(std::move(origin)), root_{.place = origin_} {}

  void scalar(ConfigNode::Kind kind, std::string text, std::size_t line, std::size_t anchor = 0);
  void open(ConfigNode::Kind kind, std::size_t line, std::size_t anchor = 0);
  void close();
  void alias(std::size_t anchor, std::size_t line);

  const ConfigNode& root() const { return root_; }
  [[noreturn]] void fail(std::size_t line, std::string_view message) const;

 private:
  /// A node with its size and depth once aliases are expanded.
  struct Measured {
    ConfigNode node;
    std::size_t bytes = 0, depth = 0, values = 1;
  };
  struct Open {
    Measured value;
    std::size_t anchor = 0;
    std::vector<ConfigNode> children = {}, merged = {};
    std::optional<ConfigNode> key = {};
  };

  Place place(std::size_t line) const;
  void check_depth(std::size_t depth, std::size_t line) const;
  void add(Measured value, std::size_t anchor);

  Place origin_;
  ConfigNode root_;
  std::vector<Open> open_;
  std::unordered_map<std::size_t, Measured> anchors_;
};

}  // namespace optx::detail
