// Euclidean projections: the point of a set that is nearest to x, which is all the float values of a tree
// taken as one vector. Apply one to the parameters after each step to keep them in the set.
//
// Each projection is a pure function or in place, computes in f64 and rounds once, to the leaf's dtype.
// Absent, integer and bool leaves pass through. A set that is empty is an error, and so is an x that is not
// finite wherever its values depend on each other. A refused call changes nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "optx/tree_view.hpp"

namespace optx {

struct ProjectionOptions {
  /// With axes, each slice of each leaf is projected on its own: the values that differ only on these
  /// axes. `{-1}` takes each row of a matrix, as unit quaternions need.
  std::vector<std::int64_t> axes{};
};

/// max(x, 0).
Tree projection_non_negative(const TreeView& tree);
/// `projection_non_negative`, written into `tree`.
void projection_non_negative_in_place(const TreeRef& tree);

/// x clipped to [lower, upper]. Each bound is a number, which may be infinite, or a tree like x.
Tree projection_box(const TreeView& tree, const TreeView& lower, const TreeView& upper);
/// `projection_box`, written into `tree`.
void projection_box_in_place(const TreeRef& tree, const TreeView& lower, const TreeView& upper);

/// x clipped to [0, scale].
Tree projection_hypercube(const TreeView& tree, double scale = 1);
/// `projection_hypercube`, written into `tree`.
void projection_hypercube_in_place(const TreeRef& tree, double scale = 1);

/// x clipped to [-scale, scale].
Tree projection_linf_ball(const TreeView& tree, double scale = 1);
/// `projection_linf_ball`, written into `tree`.
void projection_linf_ball_in_place(const TreeRef& tree, double scale = 1);

/// Onto the values that are at least 0 and add up to `scale`: max(x - t, 0) for the one t that fits. A value
/// of -infinity becomes 0, as long as another is finite.
Tree projection_simplex(const TreeView& tree, double scale = 1);
/// `projection_simplex`, written into `tree`.
void projection_simplex_in_place(const TreeRef& tree, double scale = 1);
/// `projection_simplex` of each slice that `options.axes` gives.
Tree projection_simplex(const TreeView& tree, double scale, const ProjectionOptions& options);
/// `projection_simplex` of each slice, written into `tree`.
void projection_simplex_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options);

/// Onto sum |x| = scale: the projection of |x| onto the simplex, with the signs of x. 0 counts as positive.
Tree projection_l1_sphere(const TreeView& tree, double scale = 1);
/// `projection_l1_sphere`, written into `tree`.
void projection_l1_sphere_in_place(const TreeRef& tree, double scale = 1);
/// `projection_l1_sphere` of each slice that `options.axes` gives.
Tree projection_l1_sphere(const TreeView& tree, double scale, const ProjectionOptions& options);
/// `projection_l1_sphere` of each slice, written into `tree`.
void projection_l1_sphere_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options);

/// Onto sum |x| <= scale.
Tree projection_l1_ball(const TreeView& tree, double scale = 1);
/// `projection_l1_ball`, written into `tree`.
void projection_l1_ball_in_place(const TreeRef& tree, double scale = 1);
/// `projection_l1_ball` of each slice that `options.axes` gives.
Tree projection_l1_ball(const TreeView& tree, double scale, const ProjectionOptions& options);
/// `projection_l1_ball` of each slice, written into `tree`.
void projection_l1_ball_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options);

/// x scale / |x|. All points are equally near to 0, which goes to the one whose values are equal and
/// positive.
Tree projection_l2_sphere(const TreeView& tree, double scale = 1);
/// `projection_l2_sphere`, written into `tree`.
void projection_l2_sphere_in_place(const TreeRef& tree, double scale = 1);
/// `projection_l2_sphere` of each slice that `options.axes` gives.
Tree projection_l2_sphere(const TreeView& tree, double scale, const ProjectionOptions& options);
/// `projection_l2_sphere` of each slice, written into `tree`.
void projection_l2_sphere_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options);

/// x min(1, scale / |x|).
Tree projection_l2_ball(const TreeView& tree, double scale = 1);
/// `projection_l2_ball`, written into `tree`.
void projection_l2_ball_in_place(const TreeRef& tree, double scale = 1);
/// `projection_l2_ball` of each slice that `options.axes` gives.
Tree projection_l2_ball(const TreeView& tree, double scale, const ProjectionOptions& options);
/// `projection_l2_ball` of each slice, written into `tree`.
void projection_l2_ball_in_place(const TreeRef& tree, double scale, const ProjectionOptions& options);

/// Onto the line through 0 and `a`: a (x . a) / (a . a), or 0 if a is 0.
Tree projection_vector(const TreeView& x, const TreeView& a);
/// `projection_vector`, written into `x`.
void projection_vector_in_place(const TreeRef& x, const TreeView& a);

/// Onto x . a = b: x + a (b - x . a) / (a . a).
Tree projection_hyperplane(const TreeView& x, const TreeView& a, double b);
/// `projection_hyperplane`, written into `x`.
void projection_hyperplane_in_place(const TreeRef& x, const TreeView& a, double b);

/// Onto x . a <= b.
Tree projection_halfspace(const TreeView& x, const TreeView& a, double b);
/// `projection_halfspace`, written into `x`.
void projection_halfspace_in_place(const TreeRef& x, const TreeView& a, double b);

}  // namespace optx
