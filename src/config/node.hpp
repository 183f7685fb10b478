// The tree that YAML and JSON are both read into.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace optx::detail {

inline constexpr std::size_t max_config_bytes = std::size_t{16} << 20;
inline constexpr std::size_t max_config_depth = 64;
/// Scalars, lists and maps, with aliases expanded. Keys do not count.
inline constexpr std::size_t max_config_values = 250'000;
/// A function of a recipe takes far more memory to build than a value does.
inline constexpr std::size_t max_config_functions = 20'000;

struct Place {
  std::shared_ptr<const std::string> source;
  std::size_t line = 0;  ///< From 1; 0 where the source has no lines.
};

/// Copies share their children, so an alias costs no memory.
struct ConfigNode {
  /// A plain scalar had no quotes, and may be a number, a truth value or text. A tag is text such as
  /// !bias, which YAML took for the name of a type; it is an error in any part of a file that is used.
  enum class Kind : std::uint8_t { null, plain, quoted, list, map, tag };

  Kind kind = Kind::null;
  std::string text = {};
  std::string key = {};  ///< The node's key in its parent map.
  Place place = {};
  std::shared_ptr<const std::vector<ConfigNode>> shared_children = {};

  static ConfigNode list(std::vector<ConfigNode> items, Place place = {});
  static ConfigNode map(std::vector<ConfigNode> entries, Place place = {});

  bool is_null() const { return kind == Kind::null; }
  bool is_list() const { return kind == Kind::list; }
  bool is_map() const { return kind == Kind::map; }
  bool is_scalar() const { return kind == Kind::plain || kind == Kind::quoted; }

  std::span<const ConfigNode> children() const;
  const ConfigNode* find(std::string_view name) const;
  /// Whether this map has a value other than null for `name`.
  bool has(std::string_view name) const;
  ConfigNode named(std::string_view name) const;

  /// The spelling of a number without underscores or a leading plus.
  std::string digits() const;
  std::optional<double> number() const;
  std::optional<bool> truth() const;
  /// For a message: "a list", or the scalar itself.
  std::string describe() const;
};

ConfigNode number_node(double value);

/// What a Config holds.
struct Document {
  ConfigNode root;
  std::string path = {};  ///< Where `root` was in an experiment file.
};

/// Throws an Error that reads "file:line: key.path: message", printable and of bounded length.
[[noreturn]] void fail_at(const Place& place, std::string_view path, std::string_view message);

/// "path.key" for messages, with a long key cut short.
std::string join_path(std::string_view path, std::string_view key);

ConfigNode parse_yaml(std::string_view text, const Place& origin);
ConfigNode parse_json(std::string_view text, const Place& origin);
// Both writers refuse text that is not Unicode, which they could not write as it is.
std::string write_yaml(const ConfigNode& node);
/// With `ascii`, characters outside ASCII are escaped.
std::string write_json(const ConfigNode& node, bool ascii = false);

}  // namespace optx::detail
