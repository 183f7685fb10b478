#include "engine/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>

#if defined(__x86_64__)
#include <pthread.h>
#include <xmmintrin.h>
#endif

namespace optx::detail {
namespace {

constexpr std::size_t kMaxThreads = 256;
// Below this a further thread costs more than it saves.
constexpr std::size_t kValuesPerThread = 16384;

/// Moments that decay into the subnormal range would otherwise make every later step many times slower.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(mode()) { set_mode(saved_ | kFlush); }
  ~FlushSubnormals() { set_mode(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kFlush = 0x8040;  // Flush results, and read subnormal inputs as zero.
  static std::uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
  static constexpr std::uint64_t kFlush = 1U << 24;
  static std::uint64_t mode() {
    std::uint64_t fpcr = 0;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
  }
  static void set_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  std::uint64_t saved_;
};

#ifndef KMP_VERSION_MAJOR  // LLVM's OpenMP sees to this itself.
// A child inherits GNU OpenMP's record of its idle threads but not the threads, and would wait for them for
// ever. So they end before a fork, and both processes start new ones when they next need them.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif

struct alignas(64) Queue {
  std::size_t next;
  std::size_t end;
};

}  // namespace

std::size_t available_threads() {
  return omp_in_parallel() != 0 ? 1 : std::min(static_cast<std::size_t>(omp_get_max_threads()), kMaxThreads);
}

std::size_t threads_for(std::size_t values) {
  return values < 2 * kValuesPerThread ? 1 : std::min(values / kValuesPerThread, available_threads());
}

void run_tasks(std::size_t tasks, std::size_t threads, FunctionRef<void(std::size_t, std::size_t)> run) {
  if (threads <= 1 || tasks <= 1) {
    const FlushSubnormals guard;
    for (std::size_t task = 0; task < tasks; ++task) run(task, 0);
    return;
  }
  Queue queues[kMaxThreads];
  for (std::size_t i = 0; i < threads; ++i) queues[i] = {tasks * i / threads, tasks * (i + 1) / threads};
  std::exception_ptr failure;

#pragma omp parallel num_threads(threads)
  {
    const FlushSubnormals guard;
    const auto thread = static_cast<std::size_t>(omp_get_thread_num());
    try {
      for (std::size_t i = 0; i < threads; ++i) {
        Queue& queue = queues[(thread + i) % threads];
        const auto take = [&] {
          return std::atomic_ref<std::size_t>(queue.next).fetch_add(1, std::memory_order_relaxed);
        };
        for (std::size_t task = take(); task < queue.end; task = take()) run(task, thread);
      }
    } catch (...) {
#pragma omp critical(optx_failure)
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace optx::detail
