#include "engine/run/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "engine/lower/passes.hpp"
#include "engine/run/cpu_quota.hpp"
#include "engine/run/float_mode.hpp"

namespace optx::detail {
namespace {

constexpr std::size_t kMaxThreads = 256;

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

/// OpenMP's count, but no more than a container's quota unless the user has chosen one.
std::size_t team_size() {
  static const std::optional<std::size_t> quota =
      std::getenv("OMP_NUM_THREADS") == nullptr ? cpu_quota() : std::nullopt;
  static const int processors = omp_get_num_procs();
  const int threads = omp_get_max_threads();
  return std::min(static_cast<std::size_t>(threads),
                  threads == processors ? quota.value_or(SIZE_MAX) : SIZE_MAX);
}

}  // namespace

std::size_t available_threads() { return omp_in_parallel() != 0 ? 1 : std::min(team_size(), kMaxThreads); }

std::size_t threads_for(std::size_t values) {
  return workers_for(values, [] { return available_threads(); });
}

void run_tasks(std::size_t tasks, std::size_t threads, FunctionRef<void(std::size_t, std::size_t)> run) {
  if (tasks == 0) return;
  const FloatMode mode = FloatMode::current().flushing();
  if (threads <= 1 || tasks <= 1) {
    const ScopedFloatMode flushing(mode);
    for (std::size_t task = 0; task < tasks; ++task) run(task, 0);
    return;
  }
  Queue queues[kMaxThreads];
  for (std::size_t i = 0; i < threads; ++i) queues[i] = {tasks * i / threads, tasks * (i + 1) / threads};
  std::exception_ptr failure;

  // A thread that is born here inherits this one's mode, and goes back to it afterwards.
  const ScopedFloatMode callers(ScopedFloatMode::outside());
  // The whole team starts even if some have no work: GNU OpenMP would end those that a smaller one left out.
#pragma omp parallel num_threads(team_size())
  {
    const ScopedFloatMode flushing(mode);
    const auto thread = static_cast<std::size_t>(omp_get_thread_num());
    try {
      for (std::size_t i = 0; thread < threads && i < threads; ++i) {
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
