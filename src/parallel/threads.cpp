#include "parallel/threads.hpp"

#include <algorithm>
#include <atomic>
#include <exception>

#include "parallel/float_mode.hpp"
#include "parallel/team.hpp"

namespace optx::detail {
namespace {

struct alignas(64) Queue {
  std::atomic<std::size_t> next;
  std::size_t end;
};

}  // namespace

std::size_t available_threads() { return is_in_team() ? 1 : team_size(); }

std::size_t workers_for(std::size_t values, FunctionRef<std::size_t()> available) {
  return values < 2 * kWorkPerWorker ? 1 : std::min(values / kWorkPerWorker, available());
}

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
  // Only those in use are set up, since a small step would notice the rest.
  alignas(Queue) std::byte memory[kMaxThreads * sizeof(Queue)];
  Queue* const queues = reinterpret_cast<Queue*>(memory);
  for (std::size_t i = 0; i < threads; ++i)
    new (&queues[i]) Queue{tasks * i / threads, tasks * (i + 1) / threads};
  std::exception_ptr failure;
  std::atomic<bool> has_failed = false;

  // A thread that is born here inherits this one's mode, and goes back to it afterwards.
  const ScopedFloatMode callers(ScopedFloatMode::outside());
  run_team([&](std::size_t thread) {
    const ScopedFloatMode flushing(mode);
    try {
      for (std::size_t i = 0; thread < threads && i < threads; ++i) {
        Queue& queue = queues[(thread + i) % threads];
        const auto take = [&] { return queue.next.fetch_add(1, std::memory_order_relaxed); };
        for (std::size_t task = take(); task < queue.end; task = take()) run(task, thread);
      }
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace optx::detail
