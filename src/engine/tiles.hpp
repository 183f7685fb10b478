#pragma once

#include "engine/leaf.hpp"

namespace optx::detail {

/// Operations of one leaf that need no barrier between them.
struct Segment {
  const Leaf* leaf;
  const Op* first;
  /// The operation after the last, or null.
  const Op* stop;
  /// Where to leave the result, in the type computed in, or null.
  void* destination;
};

/// Takes the values from `begin`, the start of a block, up to `end` through the segment, tile by tile.
void run_tiles(const Segment& segment, std::size_t begin, std::size_t end);

}  // namespace optx::detail
