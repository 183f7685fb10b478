#pragma once

#include "engine/backend.hpp"

namespace optx::detail {

/// One pass, with all that it takes to reach its memory.
struct PassOnTable {
  const Job& job;
  const Pass& pass;
  Table table;
  /// What Layout::leaf_scratch stands for.
  void* leaf_scratch = nullptr;
};

/// Takes leaves through the pass, tile by tile, from `begin` in the first up to `end` in the last.
void run_tiles(const PassOnTable& work, std::span<const Extent> leaves, std::size_t begin, std::size_t end);

}  // namespace optx::detail
