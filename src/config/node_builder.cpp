#include "config/node_builder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace optx::detail {
namespace {

/// Adds what the merge keys of a map bring. Its own entries win, then those of earlier sources.
void merge(std::vector<ConfigNode>& entries, const std::vector<ConfigNode>& sources) {
  if (sources.empty()) return;
  std::unordered_set<std::string> keys;
  for (const ConfigNode& entry : entries) keys.insert(entry.key);
  for (const ConfigNode& source : sources) {
    for (const ConfigNode& map : source.is_list() ? source.children() : std::span(&source, 1)) {
      if (!map.is_map()) fail_at(source.place, "<<", "expected a mapping to merge, got " + map.describe());
      for (const ConfigNode& entry : map.children()) {
        if (!keys.contains(entry.key)) entries.push_back(entry);
      }
      for (const ConfigNode& entry : map.children()) keys.insert(entry.key);
    }
  }
}

}  // namespace

Place NodeBuilder::place(std::size_t line) const { return {origin_.source, origin_.line > 0 ? line : 0}; }

void NodeBuilder::fail(std::size_t line, std::string_view message) const {
  fail_at(place(line), "", message);
}

void NodeBuilder::check_depth(std::size_t depth, std::size_t line) const {
  if (open_.size() + depth > max_config_depth) fail(line, "nesting is deeper than the limit of 64 levels");
}

void NodeBuilder::scalar(ConfigNode::Kind kind, std::string text, std::size_t line, std::size_t anchor) {
  const std::size_t bytes = text.size() + 1;
  add({{.kind = kind, .text = std::move(text), .place = place(line)}, bytes}, anchor);
}

void NodeBuilder::open(ConfigNode::Kind kind, std::size_t line, std::size_t anchor) {
  check_depth(1, line);
  open_.push_back({{{.kind = kind, .place = place(line)}, 1, 1}, anchor});
}

void NodeBuilder::close() {
  Open done = std::move(open_.back());
  open_.pop_back();
  merge(done.children, done.merged);
  done.value.node.shared_children = std::make_shared<const std::vector<ConfigNode>>(std::move(done.children));
  add(std::move(done.value), done.anchor);
}

void NodeBuilder::alias(std::size_t anchor, std::size_t line) {
  const auto found = anchors_.find(anchor);
  if (found == anchors_.end()) fail(line, "an alias is inside its own anchor");
  check_depth(found->second.depth, line);
  Measured copy = found->second;
  copy.node.place = place(line);
  add(std::move(copy), 0);
}

void NodeBuilder::add(Measured value, std::size_t anchor) {
  if (anchor != 0) anchors_[anchor] = value;
  ConfigNode& node = value.node;
  if (open_.empty()) {
    root_ = std::move(node);
    return;
  }
  Open& parent = open_.back();
  parent.value.depth = std::max(parent.value.depth, value.depth + 1);
  parent.value.bytes += value.bytes;
  const bool is_key = parent.value.node.is_map() && !parent.key;
  if (!is_key) parent.value.values += value.values;
  std::size_t bytes = 0, values = 0;
  for (const Open& level : open_) {
    bytes += level.value.bytes;
    values += level.value.values;
  }
  if (bytes > max_config_bytes || values > max_config_values) {
    fail(node.place.line,
         fmt::format("with aliases expanded, the limit is 250,000 values and 16 MB, but this has more {}",
                     values > max_config_values ? "values" : "bytes"));
  }

  if (parent.value.node.is_list()) {
    parent.children.push_back(std::move(node));
  } else if (is_key) {
    if (!node.is_scalar()) fail(node.place.line, "expected a key, got " + node.describe());
    parent.key = std::move(node);
  } else {
    const bool merges = parent.key->kind == ConfigNode::Kind::plain && parent.key->text == "<<";
    node.key = std::move(parent.key->text);
    node.place = parent.key->place;
    parent.key.reset();
    (merges ? parent.merged : parent.children).push_back(std::move(node));
  }
}

}  // namespace optx::detail
