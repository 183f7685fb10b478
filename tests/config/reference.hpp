#pragma once

#include "config/node.hpp"
#include "optx/config.hpp"
#include "support/folder.hpp"

namespace optx::test {

inline detail::ConfigNode read_json(const std::filesystem::path& path) {
  return detail::parse_json(read_text(path), {});
}

inline detail::ConfigNode read_reference(const std::string& name) {
  return read_json(std::filesystem::path(OPTX_SOURCE_DIR) / "tests/reference" / name);
}

inline std::vector<double> numbers(const detail::ConfigNode* list) {
  std::vector<double> values;
  for (const detail::ConfigNode& item : list->children()) values.push_back(std::stod(item.text));
  return values;
}

inline void append_numbers(const detail::ConfigNode& node, std::vector<double>& values) {
  if (!node.is_list()) values.push_back(std::stod(node.text));
  for (const detail::ConfigNode& item : node.children()) append_numbers(item, values);
}

/// From a number or nested lists.
inline Tensor tensor_of(const detail::ConfigNode& node, DType dtype) {
  Shape shape;
  for (const detail::ConfigNode* level = &node; level->is_list(); level = level->children().data())
    shape.push_back(level->children().size());
  std::vector<double> values;
  append_numbers(node, values);
  return {Tensor(shape, values), dtype};
}

/// From those, or maps of them.
inline Tree tree_of(const detail::ConfigNode& node, DType dtype) {
  if (!node.is_map()) return tensor_of(node, dtype);
  Tree tree;
  for (const detail::ConfigNode& child : node.children()) tree[child.key] = tree_of(child, dtype);
  return tree;
}

inline Config config_of(const detail::ConfigNode* node) { return parse_config(detail::write_json(*node)); }

}  // namespace optx::test
