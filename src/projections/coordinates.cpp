#include "projections/coordinates.hpp"

#include <algorithm>
#include <cmath>

#include "engine/record/sweep.hpp"
#include "parallel/threads.hpp"
#include "support/fail.hpp"
#include "tensor/devices.hpp"
#include "tensor/elements.hpp"
#include "tree/node.hpp"

namespace optx::detail {
namespace {

constexpr std::size_t kRun = 256;

bool is_float_leaf(const Node& leaf) {
  const std::optional<LeafType> type = type_of(leaf.content());
  return type && is_float(type->dtype);
}

}  // namespace

Coordinates::Coordinates(std::string_view function, const TreeRef& tree,
                         std::initializer_list<Companion> companions)
    : function_(function), tree_(tree) {
  require_cpu(function, tree);
  for_each_leaf(Node(tree), [&](const Path& path, const Node& leaf) {
    if (!is_float_leaf(leaf)) return;
    if (leaf.kind() != TreeKind::tensor)
      fail(function, "expected a dense leaf at {}, got a row-sparse one", path.quoted());
    parts_.push_back({path.quoted(), std::get<TensorView>(leaf.content())});
    size_ += parts_.back().x.size();
  });
  for (const Companion& companion : companions) add_companion(tree, companion);
}

void Coordinates::add_companion(const TreeView& tree, const Companion& companion) {
  require_cpu(function_, companion.tree);
  const auto add = [&](Part& part, const LeafContent& content) {
    const auto* given = std::get_if<TensorView>(&content);
    const bool numeric = given != nullptr && is_numeric(given->dtype());
    if (numeric && companion.may_be_number && given->shape().rank() == 0) {
      part.companions.emplace_back(given->data(), given->dtype(), Shape{part.x.size()}, Strides{});
    } else if (numeric && given->shape() == part.x.shape()) {
      part.companions.push_back(*given);
    } else {
      fail(function_, "expected {} to have numbers of shape {} at {}, got {}", companion.name,
           to_string(part.x.shape()), part.path,
           given != nullptr ? std::string(to_string(given->dtype())) + to_string(given->shape())
                            : "no dense leaf");
    }
  };
  const Node root(companion.tree);
  if (companion.may_be_number && root.is_leaf()) {
    for (Part& part : parts_) add(part, root.content());
    return;
  }
  auto part = parts_.begin();
  const auto difference = zip_leaves(Node(tree), root, [&](const Path&, const Node& own, const Node& other) {
    if (is_float_leaf(own)) add(*part++, other.content());
  });
  if (difference) fail(function_, "{} {}", companion.name, *difference);
}

void Coordinates::require(std::string_view expected, FunctionRef<bool(const Values&)> holds) const {
  for (const Part& part : parts_) {
    double runs[3][kRun] = {};
    for (std::size_t start = 0; start < part.x.size(); start += kRun) {
      const std::size_t count = std::min(kRun, part.x.size() - start);
      gather_doubles(part.x, start, count, runs[0]);
      for (std::size_t i = 0; i < part.companions.size(); ++i)
        gather_doubles(part.companions[i], start, count, runs[i + 1]);
      for (std::size_t i = 0; i < count; ++i) {
        if (holds({runs[0][i], runs[1][i], runs[2][i]})) continue;
        std::string got = fmt::format("{}", runs[0][i]);
        if (!part.companions.empty()) got += fmt::format(" beside {}", runs[1][i]);
        if (part.companions.size() > 1) got += fmt::format(" and {}", runs[2][i]);
        fail(function_, "expected {} at {}, got {}", expected, part.path, got);
      }
    }
  }
}

void Coordinates::require_finite(const Sums& sums) const {
  if (std::ranges::all_of(sums, [](WideFloat sum) { return wide::isfinite(sum); })) return;
  require("finite values",
          [](const Values& values) { return std::isfinite(values.x) && std::isfinite(values.first); });
}

bool Coordinates::require_below_infinity() const {
  bool is_finite = true;
  read([&](Updates& x, auto&&...) { is_finite = wide::isfinite(x.sums({magnitudes_of(the_update)})[0]); });
  if (!is_finite) require("finite values or -inf", [](const Values& values) { return values.x < HUGE_VAL; });
  return !is_finite;
}

double Coordinates::largest(bool of_magnitudes) const {
  std::vector<double> largest(available_threads(), -HUGE_VAL);
  for (const Part& part : parts_) {
    constexpr std::size_t kShare = 64 * kRun;
    const std::size_t size = part.x.size();
    run_tasks((size + kShare - 1) / kShare, threads_for(size), [&](std::size_t task, std::size_t thread) {
      // A maximum for each position in a run, which the compiler can keep in vectors.
      double run[kRun];
      double most[kRun];
      std::ranges::fill(most, -HUGE_VAL);
      for (std::size_t start = task * kShare; start < std::min(size, (task + 1) * kShare); start += kRun) {
        const std::size_t count = std::min(kRun, size - start);
        gather_doubles(part.x, start, count, run);
        std::fill(run + count, run + kRun, run[0]);
        for (std::size_t i = 0; of_magnitudes && i < kRun; ++i) run[i] = std::abs(run[i]);
        for (std::size_t i = 0; i < kRun; ++i) most[i] = run[i] > most[i] ? run[i] : most[i];
      }
      largest[thread] = std::max(largest[thread], std::ranges::max(most));
    });
  }
  return std::ranges::max(largest);
}

void Coordinates::open(bool wide, Record record) const {
  OpenPlan plan(function_, tree_, &tree_);
  if (wide) set_dtypes(plan.scope(), [](std::size_t) { return DType::f64; });
  Column companions[2];
  for (std::size_t i = 0; !parts_.empty() && i < parts_.front().companions.size(); ++i)
    companions[i] =
        column_of_views(plan.scope(), [&](const Leaf& leaf) { return parts_[leaf.index].companions[i]; });
  companions[0].role = companions[1].role = Role::params;
  record(plan.updates(), companions[0], companions[1]);
}

void Coordinates::read(Record record) const { open(true, record); }

void Coordinates::rewrite(Record record, bool wide) const {
  open(wide, [&](Updates& x, const Column& first, const Column& second) {
    record(x, first, second);
    map_rule(x, StoreRule{}, parameters);
    x.set_to_zero();
    flush_stages(scope_of(x));
  });
}

}  // namespace optx::detail
