#include "optx/projections.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "projections/coordinates.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"

namespace optx {

using namespace detail;

namespace {

using Values = Coordinates::Values;

void clip_to(std::string_view function, const TreeRef& tree, double lower, double upper) {
  Coordinates(function, tree).rewrite([&](const Values& values) {
    return std::clamp(values.x, lower, upper);
  });
}

Coordinates finite_coordinates(std::string_view function, const TreeRef& tree, double scale) {
  Arguments(function).non_negative("scale", scale);
  Coordinates coordinates(function, tree);
  coordinates.require_finite();
  return coordinates;
}

/// Onto the simplex, or with `of_magnitudes` onto the L1 sphere.
void lower_to_sum(const Coordinates& coordinates, double scale, bool of_magnitudes) {
  if (coordinates.size() == 0) return;
  const auto size_of_value = [=](double x) { return of_magnitudes ? std::abs(x) : x; };
  std::vector<double> sorted;
  sorted.reserve(coordinates.size());
  coordinates.read([&](const Values& values) { sorted.push_back(size_of_value(values.x)); });
  std::sort(sorted.begin(), sorted.end(), std::greater());

  // Measured from the largest value, beside which `scale` could otherwise be lost in rounding.
  const long double top = sorted.front();
  long double total = 0;
  long double threshold = -scale;
  for (std::size_t kept = 1; kept < sorted.size() && sorted[kept] - top > threshold; ++kept) {
    total += sorted[kept] - top;
    threshold = (total - scale) / (kept + 1);
  }
  coordinates.rewrite([&](const Values& values) {
    const auto lowered = static_cast<double>(std::max(size_of_value(values.x) - top - threshold, 0.0L));
    return of_magnitudes && values.x < 0 ? -lowered : lowered;
  });
}

template <class Term>
long double sum_of(const Coordinates& coordinates, Term term) {
  long double total = 0;
  coordinates.read([&](const Values& values) {
    total += term(static_cast<long double>(values.x), static_cast<long double>(values.first));
  });
  return total;
}

void scale_to_norm(const Coordinates& coordinates, double scale, bool only_shrink) {
  const long double length = std::sqrt(sum_of(coordinates, [](auto x, auto) { return x * x; }));
  if (only_shrink && length <= scale) return;
  const long double factor =
      scale / (length > 0 ? length : std::sqrt(static_cast<long double>(coordinates.size())));
  coordinates.rewrite(
      [&](const Values& values) { return static_cast<double>(factor * (length > 0 ? values.x : 1)); });
}

/// x beside a vector a.
struct Along {
  Along(std::string_view function, const TreeRef& x, const TreeView& a)
      : coordinates(function, x, {{"a", a}}) {
    coordinates.require_finite();
    x_dot_a = sum_of(coordinates, std::multiplies());
    a_dot_a = sum_of(coordinates, [](auto, auto value) { return value * value; });
  }

  Coordinates coordinates;
  long double x_dot_a = 0;
  long double a_dot_a = 0;
};

void move_to_plane(std::string_view function, const TreeRef& x, const TreeView& a, double b, bool only_down) {
  Arguments(function).finite("b", b);
  const Along along(function, x, a);
  const long double gap = b - along.x_dot_a;
  if (only_down ? gap >= 0 : gap == 0) return;
  if (along.a_dot_a == 0)
    fail(function, "expected a set with a point in it, got an a of zeros with b = {}", b);
  const long double factor = gap / along.a_dot_a;
  along.coordinates.rewrite(
      [&](const Values& values) { return static_cast<double>(values.x + factor * values.first); });
}

template <class InPlace, class... Argument>
Tree projected(const TreeView& tree, InPlace project, const Argument&... arguments) {
  Tree copy = tree.to_tree();
  project(copy, arguments...);
  return copy;
}

}  // namespace

void projection_non_negative_in_place(const TreeRef& tree) {
  clip_to("projection_non_negative", tree, 0, std::numeric_limits<double>::infinity());
}

void projection_box_in_place(const TreeRef& tree, const TreeView& lower, const TreeView& upper) {
  const Coordinates coordinates("projection_box", tree, {{"lower", lower, true}, {"upper", upper, true}});
  coordinates.require("lower <= upper", [](const Values& values) { return values.first <= values.second; });
  coordinates.rewrite([](const Values& values) { return std::clamp(values.x, values.first, values.second); });
}

void projection_hypercube_in_place(const TreeRef& tree, double scale) {
  Arguments("projection_hypercube").limit("scale", scale);
  clip_to("projection_hypercube", tree, 0, scale);
}

void projection_linf_ball_in_place(const TreeRef& tree, double scale) {
  Arguments("projection_linf_ball").limit("scale", scale);
  clip_to("projection_linf_ball", tree, -scale, scale);
}

void projection_simplex_in_place(const TreeRef& tree, double scale) {
  lower_to_sum(finite_coordinates("projection_simplex", tree, scale), scale, false);
}

void projection_l1_sphere_in_place(const TreeRef& tree, double scale) {
  lower_to_sum(finite_coordinates("projection_l1_sphere", tree, scale), scale, true);
}

void projection_l1_ball_in_place(const TreeRef& tree, double scale) {
  const Coordinates coordinates = finite_coordinates("projection_l1_ball", tree, scale);
  if (sum_of(coordinates, [](auto x, auto) { return std::abs(x); }) > scale)
    lower_to_sum(coordinates, scale, true);
}

void projection_l2_sphere_in_place(const TreeRef& tree, double scale) {
  scale_to_norm(finite_coordinates("projection_l2_sphere", tree, scale), scale, false);
}

void projection_l2_ball_in_place(const TreeRef& tree, double scale) {
  scale_to_norm(finite_coordinates("projection_l2_ball", tree, scale), scale, true);
}

void projection_vector_in_place(const TreeRef& x, const TreeView& a) {
  const Along along("projection_vector", x, a);
  const long double factor = along.a_dot_a > 0 ? along.x_dot_a / along.a_dot_a : 0;
  along.coordinates.rewrite([&](const Values& values) { return static_cast<double>(factor * values.first); });
}

void projection_hyperplane_in_place(const TreeRef& x, const TreeView& a, double b) {
  move_to_plane("projection_hyperplane", x, a, b, false);
}

void projection_halfspace_in_place(const TreeRef& x, const TreeView& a, double b) {
  move_to_plane("projection_halfspace", x, a, b, true);
}

Tree projection_non_negative(const TreeView& tree) {
  return projected(tree, projection_non_negative_in_place);
}

Tree projection_box(const TreeView& tree, const TreeView& lower, const TreeView& upper) {
  return projected(tree, projection_box_in_place, lower, upper);
}

Tree projection_hypercube(const TreeView& tree, double scale) {
  return projected(tree, projection_hypercube_in_place, scale);
}

Tree projection_linf_ball(const TreeView& tree, double scale) {
  return projected(tree, projection_linf_ball_in_place, scale);
}

Tree projection_simplex(const TreeView& tree, double scale) {
  return projected(tree, projection_simplex_in_place, scale);
}

Tree projection_l1_sphere(const TreeView& tree, double scale) {
  return projected(tree, projection_l1_sphere_in_place, scale);
}

Tree projection_l1_ball(const TreeView& tree, double scale) {
  return projected(tree, projection_l1_ball_in_place, scale);
}

Tree projection_l2_sphere(const TreeView& tree, double scale) {
  return projected(tree, projection_l2_sphere_in_place, scale);
}

Tree projection_l2_ball(const TreeView& tree, double scale) {
  return projected(tree, projection_l2_ball_in_place, scale);
}

Tree projection_vector(const TreeView& x, const TreeView& a) {
  return projected(x, projection_vector_in_place, a);
}

Tree projection_hyperplane(const TreeView& x, const TreeView& a, double b) {
  return projected(x, projection_hyperplane_in_place, a, b);
}

Tree projection_halfspace(const TreeView& x, const TreeView& a, double b) {
  return projected(x, projection_halfspace_in_place, a, b);
}

}  // namespace optx
