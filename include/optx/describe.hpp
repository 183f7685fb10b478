#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <vector>

#include "optx/transformation.hpp"

namespace optx {

/// One row of a Description.
struct LeafDescription {
  std::string path;
  Shape shape;
  DType dtype;
  /// In order; a wrapper stands before what it wraps. Empty for an integer or bool leaf.
  std::vector<std::string> stages{};
  /// The rates of its add_decayed_weights stages, such as "0.1" or "scheduled"; empty if it does not decay.
  std::string weight_decay{};
  std::size_t state_bytes = 0;
};

/// What `describe` returns.
struct Description {
  std::vector<LeafDescription> leaves{};
  /// Of the whole state, counts included.
  std::size_t state_bytes = 0;
  /// The `exclude` patterns that match no leaf.
  std::vector<std::string> unmatched_patterns{};
};

/// What `tx` would do to each leaf. It runs `tx.init(params)`, but the zeros of state_like, average_like and
/// zeros_like take no memory.
Description describe(const GradientTransformation& tx, const TreeView& params);

/// A table with a row for each leaf.
std::ostream& operator<<(std::ostream& stream, const Description& description);

}  // namespace optx
