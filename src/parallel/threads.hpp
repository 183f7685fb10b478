#pragma once

#include <algorithm>
#include <cstddef>

#include "optx/detail/function_ref.hpp"

namespace optx::detail {

inline constexpr std::size_t kWorkPerWorker = 32768;

/// How many workers repay starting them for this many values. `available` is asked only if that is several.
std::size_t workers_for(std::size_t values, FunctionRef<std::size_t()> available);

/// The threads that `run_tasks` may use when called from here.
std::size_t available_threads();
/// How many of them are worth starting for this many values.
std::size_t threads_for(std::size_t values);

/// Calls `run(task, thread)` once for each task, in the caller's rounding mode and with subnormal numbers
/// flushed to zero. Each thread starts on its own range of tasks, whose memory it is likely to have cached,
/// and then helps the others. The first exception is thrown again once all threads have stopped.
void run_tasks(std::size_t tasks, std::size_t threads,
               FunctionRef<void(std::size_t task, std::size_t thread)> run);

/// From within a task: calls `run(begin, end)` for runs of `share` items, or with one thread for all at once.
template <class Run>
void for_each_share(std::size_t count, std::size_t share, std::size_t threads, Run run) {
  if (threads == 1) return run(0, count);
  run_tasks((count + share - 1) / share, threads,
            [&](std::size_t task, std::size_t) { run(task * share, std::min(count, (task + 1) * share)); });
}

}  // namespace optx::detail
