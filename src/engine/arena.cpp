#include "engine/arena.hpp"

#include <algorithm>

#include "tree/memory.hpp"

namespace optx::detail {

void Arena::grow(std::size_t bytes) {
  const std::size_t size = std::max(bytes, std::size_t{64} << 10);
  blocks_.push_back(detail::allocate(size));
  // What is left of the last block is lost, and would not be in one large block.
  capacity_ += size - left_;
  next_ = static_cast<char*>(blocks_.back().get());
  left_ = size;
}

void Arena::reset() noexcept {
  if (blocks_.size() > 1) {
    blocks_.clear();
    try {
      blocks_.push_back(detail::allocate(capacity_));
    } catch (const std::bad_alloc&) {
      capacity_ = 0;
    }
  }
  next_ = blocks_.empty() ? nullptr : static_cast<char*>(blocks_.back().get());
  left_ = capacity_;
}

}  // namespace optx::detail
