#include "transfer/changes.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>

#include "linalg/axes.hpp"
#include "remap/remapping.hpp"
#include "support/fail.hpp"
#include "tree/pattern_checks.hpp"
#include "tree/pattern_choice.hpp"

namespace optx::detail {
namespace {

constexpr std::string_view kName = "carry_state";

using Indices = std::vector<std::int64_t>;

/// Calls `visit(hash, param)` for each match. A state such as plain SGD's knows no leaves to refuse it by.
void for_each_match(const std::string& text, std::string_view option, const CarriedState& state,
                    FunctionRef<void(PathHash, const CarriedParam&)> visit) {
  const Pattern pattern(text, kName, option);
  bool matched =
      std::ranges::none_of(state.params, [](const auto& entry) { return entry.second.shape.has_value(); });
  for (const auto& [hash, param] : state.params) {
    if (!matches_leaf(pattern, param.names)) continue;
    matched = true;
    visit(hash, param);
  }
  if (matched) return;
  fail(kName, "the pattern '{}' in {} matches no leaf; expected one that matches a path such as {}", text,
       option, quoted_path(state.params.begin()->second.path));
}

void require_whole_numbers(const CarryOptions& options, const CarriedState& state) {
  std::vector<Pattern> patterns;
  for (const std::string& text : options.exclude) patterns.emplace_back(text, kName, "exclude");
  for (const CarriedRows& rows : options.rows) patterns.emplace_back(rows.pattern, kName, "rows");
  PatternChecks checks{kName, {}};
  for (const auto& [hash, param] : state.params) checks.leaves.push_back(param.names);
  for (const LeafNames& leaf : checks.leaves) checks.require_whole_number(patterns, leaf);
}

void require_two_states(const CarriedState& from, const CarriedState& into) {
  std::set<const void*> old;
  for (const CarriedPart& each : from.parts) old.insert(each.part.state.object);
  for (const CarriedPart& each : into.parts) {
    if (old.contains(each.part.state.object))
      fail(kName, "expected a second state, fresh from init, to carry into; got the old one");
  }
}

/// What is read from a list of indices once, for all the leaves that share it.
struct Summary {
  explicit Summary(const Indices& indices) {
    for (std::size_t i = 0; i < indices.size(); ++i) {
      least = std::min(least, indices[i]);
      largest = std::max(largest, indices[i]);
      counts_up = counts_up && indices[i] == static_cast<std::int64_t>(i);
    }
  }

  std::int64_t least = -1;
  std::int64_t largest = -1;
  bool counts_up = true;
};

void require_indices(const Indices& indices, const Summary& summary, std::size_t axis,
                     const std::string& path, const Shape& old) {
  const auto extent = static_cast<std::int64_t>(old[axis]);
  if (summary.least >= -1 && summary.largest < extent) return;
  const std::int64_t bad = summary.least < -1 ? summary.least : summary.largest;
  fail(kName, "expected indices in [-1, {}) for axis {} of {}, whose shape was {}; got {} in position {}",
       extent, axis, quoted_path(path), to_string(old), bad,
       std::ranges::find(indices, bad) - indices.begin());
}

Indices growing(std::size_t axis, const std::string& path, const Shape& old, const Shape& next) {
  if (next[axis] < old[axis]) {
    fail(kName, "expected axis {} of {} to grow, got {} after {}", axis, quoted_path(path), to_string(next),
         to_string(old));
  }
  return leading_indices(old[axis], next[axis]);
}

/// Calls `visit(first, later)` for each new row that comes from the same old row as an earlier one.
void for_each_twin(const Indices& indices, std::size_t old_rows,
                   FunctionRef<void(std::size_t, std::size_t)> visit) {
  std::vector<std::size_t> first(old_rows, SIZE_MAX);
  for (std::size_t row = 0; row < indices.size(); ++row) {
    if (indices[row] < 0) continue;
    std::size_t& earlier = first[static_cast<std::size_t>(indices[row])];
    earlier == SIZE_MAX ? void(earlier = row) : visit(earlier, row);
  }
}

bool rows_differ(const TensorView& values, std::size_t axis, std::size_t a, std::size_t b) {
  const auto* const data = static_cast<const char*>(values.data());
  const std::size_t bytes = static_cast<std::size_t>(values.strides()[axis]) * size_of(values.dtype());
  for (std::size_t start = 0; start < values.bytes(); start += bytes * values.shape()[axis]) {
    if (std::memcmp(data + start + a * bytes, data + start + b * bytes, bytes) != 0) return true;
  }
  return false;
}

/// Calls `visit(old row)` for each that has become two new rows with different values.
void for_each_split_row(const TensorView& values, std::size_t axis, const Indices& indices,
                        std::size_t old_rows, FunctionRef<void(std::int64_t)> visit) {
  Indices firsts;
  Indices laters;
  for_each_twin(indices, old_rows, [&](std::size_t first, std::size_t later) {
    if (!values.device().is_cpu()) {
      firsts.push_back(static_cast<std::int64_t>(first));
      laters.push_back(static_cast<std::int64_t>(later));
    } else if (rows_differ(values, axis, first, later)) {
      visit(indices[first]);
    }
  });
  if (firsts.empty()) return;
  const std::vector<std::uint8_t> differ =
      driver_of(values.device()).slices_differ(values, axis, firsts, laters);
  for (std::size_t i = 0; i < differ.size(); ++i) {
    if (differ[i] != 0) visit(indices[static_cast<std::size_t>(firsts[i])]);
  }
}

}  // namespace

unsigned LeafChange::moved() const {
  unsigned bits = 0;
  for (std::size_t axis = 0; axis < max_rank; ++axis) bits |= axes[axis] != nullptr ? 1U << axis : 0;
  return bits;
}

bool LeafChange::adds_rows() const {
  bool adds = false;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    if (axes[axis] == nullptr) continue;
    adds = adds || std::ranges::count(*axes[axis], -1) > 0;
    for_each_twin(*axes[axis], old_shape[axis], [&](std::size_t, std::size_t) { adds = true; });
  }
  return adds;
}

Changes::Changes(const CarriedState& from, const CarriedState& into, const CarryOptions& options) {
  if (!options.rows.empty() || !options.exclude.empty() || options.old_params) require_two_states(from, into);
  require_whole_numbers(options, into);
  for (const std::string& pattern : options.exclude) {
    for_each_match(pattern, "exclude", into,
                   [&](PathHash hash, const CarriedParam&) { leaves_[hash].starts_fresh = true; });
  }
  for (const CarriedRows& rows : options.rows) add_rows(rows, from, into);
  for (auto& [hash, change] : leaves_) {
    change.axes_of_copies = change.axes;
    for (std::size_t axis = 0; axis < change.new_shape.rank(); ++axis) {
      if (change.axes[axis] != nullptr || change.old_shape[axis] == change.new_shape[axis]) continue;
      fail(kName, "expected {} to change only on the axes that have indices, got {} after {}",
           quoted_path(into.params.at(hash).path), to_string(change.new_shape), to_string(change.old_shape));
    }
  }
  options.old_params ? add_old_params(*options.old_params, from) : find_split_rows(into);
}

const LeafChange& Changes::of(PathHash param) const {
  static const LeafChange none;
  const auto found = leaves_.find(param);
  return found != leaves_.end() ? found->second : none;
}

void Changes::add_rows(const CarriedRows& rows, const CarriedState& from, const CarriedState& into) {
  if (rows.grows && !rows.indices.empty())
    fail(kName, "expected indices or grows for the pattern '{}', got both", rows.pattern);
  const Summary summary(rows.indices);
  for_each_match(rows.pattern, "rows", into, [&](PathHash hash, const CarriedParam& param) {
    LeafChange& change = leaves_[hash];
    const auto old = from.params.find(hash);
    // An excluded leaf need not have rows at all, so that a broad pattern can pass over it.
    change.starts_fresh = change.starts_fresh || !param.shape;
    if (change.starts_fresh) return;
    const Shape& shape = *param.shape;
    const AxisSet chosen =
        checked_axes({&rows.axis, 1}, shape, kName, [&] { return quoted_path(param.path); });
    const auto axis = static_cast<std::size_t>(std::countr_zero(chosen.to_ulong()));
    if (!rows.grows && rows.indices.size() != shape[axis]) {
      fail(kName, "expected {} indices for axis {} of {}, of shape {}, got {}", shape[axis], axis,
           quoted_path(param.path), to_string(shape), rows.indices.size());
    }
    change.starts_fresh = old == from.params.end() || !old->second.shape;
    if (change.starts_fresh) return;
    change.new_shape = shape;
    change.old_shape = *old->second.shape;
    if (change.old_shape.rank() != shape.rank()) {
      fail(kName, "expected {} to keep its rank, got {} after {}", quoted_path(param.path), to_string(shape),
           to_string(change.old_shape));
    }
    if ((std::exchange(change.named, change.named | 1U << axis) >> axis & 1U) != 0)
      fail(kName, "expected one entry of rows for axis {} of {}, got a second, '{}'", axis,
           quoted_path(param.path), rows.pattern);
    require_indices(rows.indices, summary, axis, param.path, change.old_shape);
    if (summary.counts_up && change.old_shape[axis] == shape[axis]) return;
    change.axes[axis] =
        rows.grows ? &made_.emplace_back(growing(axis, param.path, change.old_shape, shape)) : &rows.indices;
  });
}

void Changes::add_old_params(const TreeView& old_params, const CarriedState& from) {
  for_each_tensor(old_params, [&](const Path& path, const TensorView& values) {
    if (is_float(values.dtype())) leaves_[path.hash].old_values = values;
  });
  for (const auto& [hash, param] : from.params) {
    const std::optional<TensorView>& given = of(hash).old_values;
    if (!param.shape || (given && given->shape() == *param.shape)) continue;
    fail(kName, "expected old_params to have floats of shape {} at {}, got {}", to_string(*param.shape),
         quoted_path(param.path), given ? to_string(given->shape()) : "none");
  }
}

// The halves of a split row may differ in one leaf only, yet both be new in the others: the positions of two
// Gaussians differ, and their sizes have shrunk alike. So the leaves that share indices are judged together.
void Changes::find_split_rows(const CarriedState& into) {
  std::map<const Indices*, std::set<std::int64_t>> split;
  for (const CarriedPart& part : into.parts) {
    for (const auto& [path, leaf] : part.leaves) {
      const LeafChange& change = of(leaf.param);
      for (const std::size_t item : leaf.items) {
        const TensorView& values = part.items[item].values;
        if (!part.items[item].is_copy_of_params || values.shape() != change.new_shape ||
            is_quantized(values.dtype()))
          continue;
        for (std::size_t axis = 0; axis < max_rank; ++axis) {
          const Indices* indices = change.axes[axis];
          if (indices == nullptr) continue;
          for_each_split_row(values, axis, *indices, change.old_shape[axis],
                             [&](std::int64_t row) { split[indices].insert(row); });
        }
      }
    }
  }
  for (const auto& [indices, old_rows] : split) {
    Indices& kept = made_.emplace_back(*indices);
    for (std::int64_t& row : kept) row = old_rows.contains(row) ? -1 : row;
    for (auto& entry : leaves_) std::ranges::replace(entry.second.axes_of_copies, indices, &kept);
  }
}

}  // namespace optx::detail
