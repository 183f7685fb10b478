#pragma once

#include <cstddef>
#include <vector>

#include "optx/detail/tile.hpp"
#include "optx/tree.hpp"

namespace optx::detail {

/// The leaves that the last call walked, in order. A walk of a dict learns each address from the node before
/// it and so waits for every cache miss, but a training loop walks the same nodes every step.
/// The addresses are only prefetched, so stale ones do no harm.
class Route {
 public:
  void restart() { next_ = 0; }

  void pass(const Tree* leaf) {
    if (next_ + kAhead >= stops_.size()) stops_.resize(2 * (next_ + kAhead));
    // A dict's links and key lie in the line before the leaf.
    for (std::size_t offset = 0; offset < kLineBytes + sizeof(Tree); offset += kLineBytes)
      prefetch_at(stops_[next_ + kAhead], offset - kLineBytes);
    stops_[next_++] = leaf;
  }

 private:
  static constexpr std::size_t kAhead = 8;

  std::vector<const void*> stops_;
  std::size_t next_ = 0;
};

}  // namespace optx::detail
