#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <vector>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes) ((void)(data), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes) ((void)(data), (void)(bytes))
#endif

namespace optx::detail {

/// Hands out memory that is all given up at once, and keeps it for the next time. To AddressSanitizer, what
/// has not been handed out is out of bounds.
class Arena {
 public:
  void* allocate(std::size_t bytes) {
    const std::size_t taken = (bytes + 15) & ~std::size_t{15};
    if (taken > left_) grow(taken);
    left_ -= taken;
    next_ += taken;
    ASAN_UNPOISON_MEMORY_REGION(next_ - taken, bytes);
    return next_ - taken;
  }

  /// Uninitialised, and aligned to a cache line if it is long.
  template <class T>
  std::span<T> array(std::size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    std::size_t bytes = count * sizeof(T);
    if (bytes < 1024) return {static_cast<T*>(allocate(bytes)), count};
    std::size_t space = bytes + 64;
    void* data = allocate(space);
    return {static_cast<T*>(std::align(64, bytes, data, space)), count};
  }

  template <class T>
  T* make(const T& value) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (allocate(sizeof(T))) T(value);
  }

  /// Gives up everything. The same requests, in any order, then need no new memory.
  void reset() noexcept;

 private:
  void grow(std::size_t bytes);

  std::vector<std::shared_ptr<void>> blocks_;
  std::size_t capacity_ = 0;
  char* next_ = nullptr;
  std::size_t left_ = 0;
};

}  // namespace optx::detail
