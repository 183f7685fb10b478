// The projections that act on each slice of a leaf, such as each row.
#include <algorithm>

#include "linalg/axes.hpp"
#include "optx/projections.hpp"
#include "parallel/threads.hpp"
#include "projections/coordinates.hpp"
#include "projections/threshold.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx {

using namespace detail;

namespace {

using Slice = std::span<double>;

void lower_to_sum(Slice x, double scale, bool of_magnitudes) {
  double largest = -HUGE_VAL;
  for (const double value : x) largest = std::max(largest, of_magnitudes ? std::abs(value) : value);
  const ExcessRule excess = rule_with_sum(scale, largest, of_magnitudes, [&](const ExcessRule& rule) {
    Excesses found{};
    for (const double value : x) {
      found.total += std::abs(rule(value));
      found.kept += rule(value) != 0 ? 1 : 0;
    }
    return found;
  });
  std::ranges::transform(x, x.begin(), excess);
}

void onto_simplex(Slice x, double scale) { lower_to_sum(x, scale, false); }
void onto_l1_sphere(Slice x, double scale) { lower_to_sum(x, scale, true); }

void onto_l1_ball(Slice x, double scale) {
  WideFloat total = 0;
  for (const double value : x) total += std::abs(value);
  if (total > scale) onto_l1_sphere(x, scale);
}

void scale_to_norm(Slice x, double scale, bool only_shrink) {
  WideFloat squares = 0;
  for (const WideFloat value : x) squares += value * value;
  const WideFloat length = wide::sqrt(squares);
  if (only_shrink && length <= scale) return;
  if (length == 0) return void(std::ranges::fill(x, scale / std::sqrt(static_cast<double>(x.size()))));
  const WideFloat factor = scale / length;
  for (double& value : x) value = static_cast<double>(value * factor);
}

void onto_l2_sphere(Slice x, double scale) { scale_to_norm(x, scale, false); }
void onto_l2_ball(Slice x, double scale) { scale_to_norm(x, scale, true); }

/// A leaf with its axes rearranged, so that each slice is a run of `width` positions.
struct SlicedLeaf {
  SlicedLeaf(const TensorView& leaf, AxisSet chosen) {
    Shape shape;
    Strides strides{};
    for (const bool is_within : {false, true}) {
      for (std::size_t axis = 0; axis < leaf.shape().rank(); ++axis) {
        if (chosen[axis] != is_within) continue;
        strides[shape.rank()] = leaf.strides()[axis];
        shape.push_back(leaf.shape()[axis]);
        width *= is_within ? leaf.shape()[axis] : 1;
      }
    }
    values = {leaf.data(), leaf.dtype(), shape, strides};
  }

  void project_each(void (*project)(Slice, double), double scale) const {
    if (values.size() == 0) return;
    const std::size_t share = (4096 / width + 1) * width;
    run_tasks((values.size() + share - 1) / share, threads_for(values.size()),
              [&](std::size_t task, std::size_t) {
                const std::size_t count = std::min(share, values.size() - task * share);
                std::vector<double> wide(count);
                std::vector<double> rounded(count);
                gather_doubles(values, task * share, count, wide.data());
                for (std::size_t start = 0; start < count; start += width)
                  project({&wide[start], width}, scale);
                convert(wide.data(), DType::f64, rounded.data(), values.dtype(), count);
                scatter(values, task * share, count, rounded.data());
              });
  }

  bool has_slice_of_minus_infinity() const {
    std::vector<double> slice(width);
    for (std::size_t start = 0; start < values.size(); start += width) {
      gather_doubles(values, start, width, slice.data());
      if (std::ranges::max(slice) == -HUGE_VAL) return true;
    }
    return false;
  }

  TensorView values;
  std::size_t width = 1;
};

struct Projection {
  std::string_view function;
  void (*of_tree)(const TreeRef&, double);
  void (*of_slice)(Slice, double);
  bool takes_minus_infinity = false;

  void in_place(const TreeRef& tree, double scale, const ProjectionOptions& options) const {
    if (options.axes.empty()) return of_tree(tree, scale);
    Arguments(function).non_negative("scale", scale);
    const Coordinates coordinates(function, tree);
    const bool has_infinity = takes_minus_infinity && coordinates.require_below_infinity();
    std::vector<SlicedLeaf> leaves;
    for_each_tensor(tree, [&](const Path& path, const TensorView& leaf) {
      if (!is_float(leaf.dtype())) return;
      leaves.emplace_back(leaf,
                          checked_axes(options.axes, leaf.shape(), function, [&] { return path.quoted(); }));
      if (has_infinity && leaves.back().has_slice_of_minus_infinity())
        fail(function, "expected a finite value in each slice of {}, got one with only -inf", path.quoted());
    });
    if (!takes_minus_infinity)
      coordinates.read(
          [&](Updates& x, auto&&...) { coordinates.require_finite(x.sums({magnitudes_of(the_update)})); });
    for (const SlicedLeaf& leaf : leaves) leaf.project_each(of_slice, scale);
  }

  Tree of_copy(const TreeView& tree, double scale, const ProjectionOptions& options) const {
    Tree copy = tree.to_tree();
    in_place(copy, scale, options);
    return copy;
  }
};

constexpr Projection kSimplex{"projection_simplex", projection_simplex_in_place, onto_simplex, true};
constexpr Projection kL1Sphere{"projection_l1_sphere", projection_l1_sphere_in_place, onto_l1_sphere};
constexpr Projection kL1Ball{"projection_l1_ball", projection_l1_ball_in_place, onto_l1_ball};
constexpr Projection kL2Sphere{"projection_l2_sphere", projection_l2_sphere_in_place, onto_l2_sphere};
constexpr Projection kL2Ball{"projection_l2_ball", projection_l2_ball_in_place, onto_l2_ball};

}  // namespace

Tree projection_simplex(const TreeView& tree, double scale, const ProjectionOptions& options) {
  return kSimplex.of_copy(tree, scale, options);
}

void projection_simplex_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options) {
  kSimplex.in_place(tree, scale, options);
}

Tree projection_l1_sphere(const TreeView& tree, double scale, const ProjectionOptions& options) {
  return kL1Sphere.of_copy(tree, scale, options);
}

void projection_l1_sphere_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options) {
  kL1Sphere.in_place(tree, scale, options);
}

Tree projection_l1_ball(const TreeView& tree, double scale, const ProjectionOptions& options) {
  return kL1Ball.of_copy(tree, scale, options);
}

void projection_l1_ball_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options) {
  kL1Ball.in_place(tree, scale, options);
}

Tree projection_l2_sphere(const TreeView& tree, double scale, const ProjectionOptions& options) {
  return kL2Sphere.of_copy(tree, scale, options);
}

void projection_l2_sphere_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options) {
  kL2Sphere.in_place(tree, scale, options);
}

Tree projection_l2_ball(const TreeView& tree, double scale, const ProjectionOptions& options) {
  return kL2Ball.of_copy(tree, scale, options);
}

void projection_l2_ball_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options) {
  kL2Ball.in_place(tree, scale, options);
}

}  // namespace optx
