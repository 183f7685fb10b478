#include "engine/arena.hpp"

#include <algorithm>

#include "tensor/memory.hpp"

namespace optx::detail {

namespace {

std::shared_ptr<void> poisoned_block(std::size_t bytes) {
  const std::shared_ptr<void> block = allocate(bytes);
  ASAN_POISON_MEMORY_REGION(block.get(), bytes);
  return {block.get(), [block, bytes](void* data) { ASAN_UNPOISON_MEMORY_REGION(data, bytes); }};
}

}  // namespace

void Arena::grow(std::size_t bytes) {
  const std::size_t size = std::max(bytes, std::size_t{64} << 10);
  blocks_.push_back(poisoned_block(size));
  // What is left of the last block is lost, and would not be in one large block.
  capacity_ += size - left_;
  next_ = static_cast<char*>(blocks_.back().get());
  left_ = size;
}

void Arena::reset() noexcept {
  if (blocks_.size() > 1) {
    blocks_.clear();
    try {
      blocks_.push_back(poisoned_block(capacity_));
    } catch (const std::bad_alloc&) {
      capacity_ = 0;
    }
  }
  next_ = blocks_.empty() ? nullptr : static_cast<char*>(blocks_.back().get());
  left_ = capacity_;
  ASAN_POISON_MEMORY_REGION(next_, left_);
}

}  // namespace optx::detail
