// From jobs and the sizes of their leaves to the workers' tasks.
#include <algorithm>

#include "engine/lower/passes.hpp"

namespace optx::detail {
namespace {

// Work is counted in values. Starting on a leaf costs about this many.
constexpr std::size_t kLeafCost = 32;
// Below this a further worker costs more than it saves.
constexpr std::size_t kWorkPerWorker = 32768;
constexpr std::size_t kLargestTask = 32 * kBlock;

std::size_t cost_of(const Extent& leaf) { return leaf.count + kLeafCost; }

struct WeighedTask {
  Task task;
  std::size_t cost;
};

/// Deals the tasks out in turn, so that each worker's share runs from large ones to small ones.
std::span<const Task> deal(std::span<WeighedTask> weighed, std::size_t workers, Arena& arena) {
  std::ranges::sort(weighed, [](const WeighedTask& a, const WeighedTask& b) {
    return std::tuple(b.cost, a.task.from.leaf, a.task.from.offset) <
           std::tuple(a.cost, b.task.from.leaf, b.task.from.offset);
  });
  const std::size_t rounds = (weighed.size() + workers - 1) / workers;
  const std::span<Task> tasks = arena.array<Task>(rounds * workers);
  for (std::size_t i = 0; i < tasks.size(); ++i)
    tasks[i % workers * rounds + i / workers] = i < weighed.size() ? weighed[i].task : Task{};
  return tasks;
}

}  // namespace

std::size_t workers_for(std::size_t values, FunctionRef<std::size_t()> available) {
  return values < 2 * kWorkPerWorker ? 1 : std::min(values / kWorkPerWorker, available());
}

Sweep divide(std::span<const Job> jobs, std::span<const Extent> leaves, FunctionRef<std::size_t()> workers,
             Arena& arena) {
  std::size_t work = 0;
  for (const Extent& leaf : leaves) work += cost_of(leaf);
  // A longer tile keeps one stage busy for so long that the streams of the others run dry.
  Sweep sweep{.jobs = jobs, .leaves = leaves, .workers = workers_for(work, workers), .tile = kShortestTile};
  if (sweep.workers == 1) {
    sweep.tasks = {arena.make(Task{{0, 0}, {leaves.size(), 0}}), 1};
    return sweep;
  }

  const std::size_t share = std::clamp(work / (4 * sweep.workers) / kBlock * kBlock, kBlock, kLargestTask);
  const std::span<std::size_t> shared = arena.array<std::size_t>(sweep.workers);
  const std::span<WeighedTask> tasks = arena.array<WeighedTask>(2 * (work / share + sweep.workers + 1));
  std::size_t shared_count = 0;
  std::size_t count = 0;
  Position start{0, 0};
  std::size_t filled = 0;
  const auto cut_at = [&](Position end) {
    if (filled > 0) tasks[count++] = {{start, end}, std::exchange(filled, 0)};
    start = end;
  };
  const bool any_whole = std::ranges::any_of(jobs, &Job::goes_leaf_by_leaf);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    std::size_t left = cost_of(leaves[i]);
    if (any_whole && jobs[leaves[i].job].goes_leaf_by_leaf()) {
      if (left >= share) cut_at({i, 0});
      if (left > std::max(work / sweep.workers, kLargestTask)) {
        shared[shared_count++] = i;
        start = {i + 1, 0};
        continue;
      }
    } else {
      const std::size_t grain = jobs[leaves[i].job].grain(leaves[i]);
      for (std::size_t offset = 0, taken;
           leaves[i].count > grain &&
           offset + (taken = (share - filled + grain - 1) / grain * grain) < leaves[i].count;
           left -= taken) {
        filled += taken;
        cut_at({i, offset += taken});
      }
    }
    filled += left;
    if (filled >= share) cut_at({i + 1, 0});
  }
  cut_at({leaves.size(), 0});

  sweep.shared_leaves = shared.first(shared_count);
  if (any_whole) {
    sweep.tasks = deal(tasks.first(count), sweep.workers, arena);
  } else {
    // In the leaves' order, so that a worker meets the same memory every step.
    const std::span<Task> in_order = arena.array<Task>(count);
    std::ranges::transform(tasks.first(count), in_order.begin(), &WeighedTask::task);
    sweep.tasks = in_order;
  }
  return sweep;
}

}  // namespace optx::detail
