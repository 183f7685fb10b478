#include "engine/sweep.hpp"

#include <algorithm>

#include "engine/barrier.hpp"
#include "engine/stages.hpp"
#include "engine/threads.hpp"
#include "engine/tiles.hpp"
#include "tree/memory.hpp"

namespace optx::detail {
namespace {

// Work is counted in values. Starting on a leaf costs about this many.
constexpr std::size_t kLeafCost = 64;
constexpr std::size_t kLargestTask = 32 * kBlock;

bool has_work(const Leaf& leaf) { return leaf.first != nullptr || leaf.destination != nullptr; }
std::size_t cost_of(const Leaf& leaf) { return leaf.domain().count() + kLeafCost; }

struct Position {
  std::size_t leaf;
  std::size_t offset;
};

// Leaves without barriers are laid end to end and cut into tasks of equal work.
void sweep_streaming(Plan& plan, std::span<Leaf* const> leaves, std::size_t work, std::size_t threads) {
  const std::size_t share =
      threads == 1 ? work + 1 : std::clamp(work / (4 * threads) / kBlock * kBlock, kBlock, kLargestTask);
  const std::span<Position> cuts = plan.arena.array<Position>(work / share + 2);
  std::size_t count = 0;
  cuts[count++] = {0, 0};
  for (std::size_t i = 0, filled = 0; threads > 1 && i < leaves.size(); ++i) {
    std::size_t offset = 0;
    const std::size_t cost = cost_of(*leaves[i]);
    while (filled + cost - offset >= share) {
      offset += (share - filled + kBlock - 1) / kBlock * kBlock;
      filled = 0;
      const bool inside = offset < leaves[i]->domain().count();
      cuts[count++] = inside ? Position{i, offset} : Position{i + 1, 0};
      if (!inside) offset = cost;
    }
    filled += cost - offset;
  }
  cuts[count] = {leaves.size(), 0};

  run_tasks(count, threads, [&](std::size_t task, std::size_t) {
    const Position from = cuts[task];
    const Position to = cuts[task + 1];
    for (std::size_t i = from.leaf; i < to.leaf + (to.offset > 0 ? 1 : 0); ++i) {
      const Leaf& leaf = *leaves[i];
      run_tiles({&leaf, leaf.first, nullptr, leaf.destination}, i == from.leaf ? from.offset : 0,
                i == to.leaf ? to.offset : leaf.domain().count());
    }
  });
}

// A leaf with barriers goes to one thread, unless it is so large that the others would run out of work.
void sweep_whole_leaves(Plan& plan, std::span<Leaf*> leaves, std::size_t work, std::size_t threads) {
  if (plan.workers.size() < threads) plan.workers.resize(threads);
  if (threads > 1) {
    std::sort(leaves.begin(), leaves.end(), [](const Leaf* a, const Leaf* b) {
      return cost_of(*a) != cost_of(*b) ? cost_of(*a) > cost_of(*b) : a < b;
    });
  }
  while (threads > 1 && !leaves.empty() && cost_of(*leaves.front()) > std::max(work / threads, 32 * kBlock)) {
    work -= cost_of(*leaves.front());
    run_tasks(1, 1,
              [&](std::size_t, std::size_t) { run_whole_leaf(*leaves.front(), plan.workers[0], threads); });
    leaves = leaves.subspan(1);
  }
  // Dealt out in turn, so that each thread's own range runs from large leaves to small ones.
  const std::size_t rounds = (leaves.size() + threads - 1) / threads;
  run_tasks(rounds * threads, threads, [&](std::size_t task, std::size_t thread) {
    const std::size_t index = task % rounds * threads + task / rounds;
    if (index < leaves.size()) run_whole_leaf(*leaves[index], plan.workers[thread], 1);
  });
}

template <class Rule>
const Op* take_last(Leaf& leaf, Rule& rule) {
  const Op* op = leaf.last;
  if (op == nullptr || op->kernels != &builtin_kernels<Rule>()) return nullptr;
  if (op->kernels->operands == 1 && op->operands[0] != leaf.param) return nullptr;
  rule = *static_cast<const Rule*>(op->payload);
  leaf.remove(op);
  return op;
}

// Running the last stages inside the one that writes the parameter saves their trips through the tile.
void append_apply(Scope& scope, Leaf& leaf) {
  ApplyRule& rule = *scope.plan.arena.make(ApplyRule{});
  const Op* round = take_last(leaf, rule.round);
  if (round != nullptr) rule.merged |= ApplyRule::kRounds;
  if (take_last(leaf, rule.scale) != nullptr) rule.merged |= ApplyRule::kScales;
  if (take_last(leaf, rule.decay) != nullptr) rule.merged |= ApplyRule::kDecays;
  append_to_leaf(scope, leaf, builtin_kernels<ApplyRule>(), &rule, &leaf.param).seed =
      round != nullptr ? round->seed : 0;
}

Tree make_update(Leaf& leaf) {
  Tensor values = recycled_tensor(leaf.arithmetic(), leaf.domain());
  leaf.destination = values.data();
  if (!leaf.on_rows) return values;
  return RowSparse{std::vector<std::int64_t>(leaf.rows->index.begin(), leaf.rows->index.end()),
                   std::move(values), (*leaf.shape)[0]};
}

}  // namespace

void sweep(Plan& plan, std::span<Leaf* const> leaves) {
  for (const bool whole : {true, false}) {
    const std::span<Leaf*> chosen = plan.arena.array<Leaf*>(leaves.size());
    std::size_t count = 0;
    std::size_t work = 0;
    for (Leaf* leaf : leaves) {
      if (leaf->has_barrier != whole || !has_work(*leaf)) continue;
      chosen[count++] = leaf;
      work += cost_of(*leaf);
    }
    if (count == 0) continue;
    const std::size_t threads = threads_for(work);
    if (whole) {
      sweep_whole_leaves(plan, chosen.first(count), work, threads);
    } else {
      sweep_streaming(plan, chosen.first(count), work, threads);
    }
  }
}

void settle(Plan& plan, std::span<Leaf* const> leaves, bool always, FunctionRef<void()> before_reset) {
  const std::span<Leaf*> active = plan.arena.array<Leaf*>(leaves.size());
  std::size_t count = 0;
  for (Leaf* leaf : leaves) {
    if (leaf->first == nullptr) continue;
    if (always) leaf->replayable = false;
    if (leaf->replayable && leaf->last->kind != Op::Kind::sum) continue;
    active[count++] = leaf;
    if (leaf->replayable || leaf->zero) continue;
    const bool reusable = leaf->source_is_scratch && leaf->source_is_rows == leaf->on_rows;
    leaf->destination =
        reusable
            ? const_cast<void*>(leaf->source->data())
            : plan.spills
                  .array<char>(std::max<std::size_t>(leaf->domain().count(), 1) * size_of(leaf->arithmetic()))
                  .data();
  }
  sweep(plan, active.first(count));
  before_reset();
  for (Leaf* leaf : active.first(count)) {
    if (leaf->replayable) {
      while (leaf->last != nullptr && leaf->last->kind == Op::Kind::sum) leaf->remove(leaf->last);
      continue;
    }
    leaf->clear_ops();
    const void* stored = std::exchange(leaf->destination, nullptr);
    leaf->source =
        leaf->zero ? nullptr : plan.arena.make(TensorView(stored, leaf->arithmetic(), leaf->domain()));
    leaf->source_is_scratch = !leaf->zero;
    leaf->source_is_rows = leaf->on_rows;
  }
}

void finish_in_place(Scope& scope) {
  for (Leaf* leaf : scope.leaves) {
    if (leaf->absent || leaf->zero) continue;
    if (leaf->watcher != nullptr) leaf->watcher->read();
    append_apply(scope, *leaf);
  }
  sweep(scope.plan, scope.leaves);
}

Tree finish_into_tree(Scope& scope, bool keep_sparse) {
  if (!keep_sparse) densify(scope);
  auto next = scope.leaves.begin();
  std::size_t ordinal = 0;
  Tree tree = map_leaves(Node(*scope.plan.structure), [&](const Path&, const Node&) -> Tree {
    if (next == scope.leaves.end() || (*next)->ordinal != ordinal++) return absent;
    Leaf& leaf = **next++;
    return leaf.absent ? Tree(absent) : make_update(leaf);
  });
  sweep(scope.plan, scope.leaves);
  for (Leaf* leaf : scope.leaves) {
    leaf->clear_ops();
    leaf->destination = nullptr;
    leaf->source = nullptr;
    leaf->source_is_scratch = false;
  }
  return tree;
}

}  // namespace optx::detail
