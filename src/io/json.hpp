// JSON as a stream of values, so that a reader keeps only what it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "optx/detail/function_ref.hpp"

namespace optx::detail {

/// The deepest nesting of a tree in a file, and of any JSON that is read.
inline constexpr std::size_t kMaxFileDepth = 256;

/// The most values in an index of shards or in the layout of a tree, whose readers keep far more of each than
/// its few bytes of text. A header has no room for so many tensors.
inline constexpr std::size_t kMaxJsonValues = std::size_t{1} << 21;
inline constexpr std::size_t kAnyNumberOfValues = SIZE_MAX;

struct JsonValue {
  /// `whole` is an integer from 0 to 2^64 - 1; `number` is any other.
  enum class Kind : std::uint8_t { object, array, string, whole, number, boolean, null };
  Kind kind;
  std::string_view text{};
  std::uint64_t whole = 0;

  bool is(Kind other) const { return kind == other; }
  /// For messages: "an array", "-1".
  std::string describe() const;
};

/// An object's key or an array's position.
struct JsonStep {
  std::string key;
  std::size_t index = 0;
  bool in_array = false;
};
using JsonPath = std::span<const JsonStep>;

/// Calls `visit` for each value in the text's order, a container before its children. Bad syntax, a repeated
/// key and too deep a nesting are a DamagedFileError that starts with `where`. A repeated key is found
/// only at the end of its object. More than `most_values` values are an Error. `text` is less than 4 GiB.
void scan_json(std::string_view where, std::string_view text,
               FunctionRef<void(JsonPath, const JsonValue&)> visit, std::size_t most_values = kMaxJsonValues);

/// `text` as a JSON string. Text that is not UTF-8 is an error that starts with `where`.
std::string json_string(std::string_view where, std::string_view text);

}  // namespace optx::detail
