#include "tree/overlap.hpp"

#include <algorithm>
#include <cstdlib>

#include "support/fail.hpp"
#include "tree/node.hpp"

namespace optx::detail {
namespace {

struct Run {
  std::uintptr_t begin;
  std::uintptr_t end;
  std::size_t leaf;
};

// Adds the leaf's memory as gap-free runs: one, for any dense order of the axes.
void add_runs(const TensorView& tensor, std::size_t leaf, std::vector<Run>& runs) {
  const std::size_t width = size_of(tensor.dtype());
  auto lowest = reinterpret_cast<std::uintptr_t>(tensor.data());
  std::vector<std::pair<std::size_t, std::size_t>> steps_and_extents;
  for (std::size_t axis = 0; axis < tensor.shape().rank(); ++axis) {
    const std::size_t extent = tensor.shape()[axis];
    const std::size_t step = static_cast<std::size_t>(std::abs(tensor.strides()[axis])) * width;
    if (tensor.strides()[axis] < 0) lowest -= step * (extent - 1);
    if (extent > 1) steps_and_extents.emplace_back(step, extent);
  }
  std::sort(steps_and_extents.begin(), steps_and_extents.end());

  const std::size_t first = runs.size();
  runs.push_back({lowest, lowest + width, leaf});
  for (const auto& [step, extent] : steps_and_extents) {
    const std::size_t count = runs.size() - first;
    if (count == 1 && step == runs.back().end - runs.back().begin) {
      runs.back().end = lowest + step * extent;
      continue;
    }
    // A broadcast axis overlaps itself, which two copies show.
    for (std::size_t i = 1; i < (step == 0 ? 2 : extent); ++i) {
      for (std::size_t j = first; j < first + count; ++j) {
        runs.push_back({runs[j].begin + i * step, runs[j].end + i * step, leaf});
      }
    }
    if (step == 0) return;
  }
}

}  // namespace

void refuse_overlap(const TreeView& tree) {
  std::vector<Run> runs;
  std::size_t count = 0;
  for_each_leaf(Node(tree), [&](const Path&, const Node& leaf) {
    const LeafContent content = leaf.content();
    const auto* tensor = std::get_if<TensorView>(&content);
    if (tensor != nullptr && tensor->size() > 0) add_runs(*tensor, count, runs);
    ++count;
  });
  std::sort(runs.begin(), runs.end(), [](const Run& a, const Run& b) { return a.begin < b.begin; });
  const auto clash = std::adjacent_find(runs.begin(), runs.end(),
                                        [](const Run& a, const Run& b) { return b.begin < a.end; });
  if (clash == runs.end()) return;

  const std::vector<std::string> names = paths(tree);
  const auto [first, second] = std::minmax(clash[0].leaf, clash[1].leaf);
  if (first == second)
    fail("TreeRef", "the strides of {} give two of its values the same memory", quoted_path(names[first]));
  fail("TreeRef", "{} and {} share memory; list a tied weight once and sum its gradients",
       quoted_path(names[first]), quoted_path(names[second]));
}

}  // namespace optx::detail
