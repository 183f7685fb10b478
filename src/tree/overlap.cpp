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

struct Axis {
  std::size_t step;
  std::size_t extent;

  friend bool operator<(const Axis& a, const Axis& b) { return a.step < b.step; }
};

/// The memory of a leaf, in bytes.
struct Footprint {
  std::size_t leaf;
  std::uintptr_t lowest;
  std::size_t width;
  /// Those of several values, by ascending step.
  std::vector<Axis> axes{};

  Footprint(const TensorView& tensor, std::size_t number)
      : leaf(number),
        lowest(reinterpret_cast<std::uintptr_t>(tensor.address())),
        width(size_of(tensor.dtype())) {
    if (tensor.is_contiguous()) {
      width *= tensor.size();
      return;
    }
    for (std::size_t axis = 0; axis < tensor.shape().rank(); ++axis) {
      const std::size_t extent = tensor.shape()[axis];
      const std::size_t step = static_cast<std::size_t>(std::abs(tensor.strides()[axis])) * width;
      if (tensor.strides()[axis] < 0) lowest -= step * (extent - 1);
      if (extent > 1) axes.push_back({step, extent});
    }
    std::sort(axes.begin(), axes.end());
  }

  /// The end of what the first `rank` axes reach.
  std::uintptr_t end(std::size_t rank) const {
    std::uintptr_t end = lowest + width;
    for (const Axis& axis : std::span(axes).first(rank)) end += axis.step * (axis.extent - 1);
    return end;
  }
};

/// Leaves whose rows all lie within one step of each other, as the fields of an array of structs do, overlap
/// only if their first rows do. They are sorted by address.
void keep_first_rows(std::span<Footprint> leaves) {
  const Footprint& first = leaves.front();
  const auto fits = [&](const Footprint& each) {
    return !each.axes.empty() && each.axes.back().step == first.axes.back().step &&
           each.end(each.axes.size() - 1) - first.lowest <= each.axes.back().step;
  };
  while (std::ranges::all_of(leaves, fits)) {
    for (Footprint& each : leaves) each.axes.pop_back();
  }
}

// Adds the leaf's memory as gap-free runs: one, for any dense order of the axes.
void add_runs(const Footprint& footprint, std::vector<Run>& runs) {
  const auto& [leaf, lowest, width, axes] = footprint;
  const std::size_t first = runs.size();
  runs.push_back({lowest, lowest + width, leaf});
  for (const auto& [step, extent] : axes) {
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
  std::vector<Footprint> footprints;
  std::size_t count = 0;
  for_each_leaf(Node(tree), [&](const Path&, const Node& leaf) {
    const LeafContent content = leaf.content();
    const auto* tensor = std::get_if<TensorView>(&content);
    if (tensor != nullptr && tensor->size() > 0) footprints.emplace_back(*tensor, count);
    ++count;
  });
  std::ranges::sort(footprints, {}, &Footprint::lowest);
  for (auto first = footprints.begin(), last = first; first != footprints.end(); first = last) {
    for (std::uintptr_t end = first->lowest + 1; last != footprints.end() && last->lowest < end; ++last)
      end = std::max(end, last->end(last->axes.size()));
    keep_first_rows({first, last});
  }
  std::vector<Run> runs;
  for (const Footprint& footprint : footprints) add_runs(footprint, runs);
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
