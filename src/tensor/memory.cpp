#include "tensor/memory.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

#include "system/system.hpp"

namespace optx::detail {
namespace {

constexpr std::size_t kLine = 64;
constexpr std::size_t kPage = 4096;
constexpr std::size_t kLarge = std::size_t{64} << 10;

class Recycler {
 public:
  std::shared_ptr<void> take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    in_use_ += bytes;
    most_in_use_ = std::max(most_in_use_, in_use_);
    if (const auto found = kept_.find(bytes); found != kept_.end()) return remove(found);
    while (kept_bytes_ + in_use_ > most_in_use_) remove(kept_.begin());
    return allocate(bytes);
  }

  void give_back(std::size_t bytes, std::shared_ptr<void> memory) {
    const std::lock_guard lock(mutex_);
    in_use_ -= bytes;
    kept_bytes_ += bytes;
    kept_.emplace(bytes, std::move(memory));
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (!kept_.empty()) remove(kept_.begin());
    most_in_use_ = in_use_;
  }

  std::mutex& mutex() { return mutex_; }

 private:
  using Kept = std::multimap<std::size_t, std::shared_ptr<void>>;

  std::shared_ptr<void> remove(Kept::iterator entry) {
    kept_bytes_ -= entry->first;
    return std::move(kept_.extract(entry).mapped());
  }

  std::mutex mutex_;
  Kept kept_;
  std::size_t kept_bytes_ = 0;
  std::size_t in_use_ = 0;
  std::size_t most_in_use_ = 0;
};

// Never destroyed, since a tree with static storage may give its memory back at any point of the exit.
Recycler& recycler() {
  static auto* const instance = new Recycler;
  return *instance;
}

void unlock_recycler() { recycler().mutex().unlock(); }

// A child of a fork would otherwise inherit the lock of a thread that it does not have.
[[maybe_unused]] const bool kLocksRecyclerForForks =
    (os::on_fork([] { recycler().mutex().lock(); }, unlock_recycler, unlock_recycler), true);

// Large arrays start at different offsets in a page, or the streams of one kernel would alias in the cache.
std::size_t next_stagger(std::size_t bytes) {
  static std::atomic<std::size_t> count{0};
  return bytes < kLarge ? 0 : count.fetch_add(1, std::memory_order_relaxed) * 11 * kLine % kPage;
}

}  // namespace

std::shared_ptr<void> allocate_untouched_zeros(std::size_t bytes) {
  const std::size_t stagger = next_stagger(bytes);
  const std::size_t length = stagger + bytes;
  void* const start = os::map_zeros(length);
  if (start == nullptr) throw std::bad_alloc();
  char* const data = static_cast<char*>(start) + stagger;
  os::advise_huge_pages(data, bytes);
  return {data, [start, length](void*) { os::unmap(start, length); }};
}

void forget_pages(void* data, std::size_t bytes) {
  const std::size_t stagger = reinterpret_cast<std::uintptr_t>(data) % kPage;
  os::forget_pages(static_cast<char*>(data) - stagger, stagger + bytes);
}

std::shared_ptr<void> allocate(std::size_t bytes) {
  const std::size_t stagger = next_stagger(bytes);
  std::shared_ptr<void> block(std::malloc(bytes + stagger + kLine), &std::free);
  if (!block) throw std::bad_alloc();
  char* data = static_cast<char*>(block.get()) + stagger;
  data += -reinterpret_cast<std::uintptr_t>(data) % kLine;
  os::advise_huge_pages(data, bytes);
  return {std::move(block), data};
}

Tensor recycled_tensor(DType dtype, const Shape& shape, Device device) {
  const std::size_t bytes = shape.count() * size_of(dtype);
  if (bytes < kPage || !device.is_cpu()) return Tensor::uninitialized(dtype, shape, device);
  std::shared_ptr<void> memory = recycler().take(bytes);
  void* const data = memory.get();
  return Tensor::adopt({data, [bytes, kept = std::move(memory)](
                                  void*) mutable { recycler().give_back(bytes, std::move(kept)); }},
                       dtype, shape);
}

void release_recycled() { recycler().clear(); }

}  // namespace optx::detail
