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

inline Config config_of(const detail::ConfigNode* node) { return parse_config(detail::write_json(*node)); }

}  // namespace optx::test
