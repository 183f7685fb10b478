#include "optx/projections.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "optimizers/classic/rules.hpp"
#include "projections/coordinates.hpp"
#include "projections/threshold.hpp"
#include "support/arguments.hpp"
#include "support/fail.hpp"
#include "tensor/elements.hpp"

namespace optx {

using namespace detail;

namespace {

using Values = Coordinates::Values;

void clip_to(const Coordinates& coordinates, double lower, double upper) {
  coordinates.rewrite([&](Updates& x, auto&&...) { map_rule(x, BoundsRule{.lower = lower, .upper = upper}); },
                      false);
}

/// A tree whose values are finite, with the sum of their magnitudes or squares.
struct Measured : Coordinates {
  Measured(std::string_view function, const TreeRef& tree, double scale, Sum sum)
      : Coordinates((Arguments(function).non_negative("scale", scale), function), tree) {
    read([&](Updates& x, auto&&...) { total = x.sums({sum})[0]; });
    require_finite({total});
  }

  WideFloat total = 0;
};

/// Onto the simplex, or with `of_magnitudes` onto the L1 sphere.
void lower_to_sum(const Coordinates& coordinates, double scale, bool of_magnitudes) {
  if (coordinates.size() == 0) return;
  const auto measure = [&](const ExcessRule& rule) {
    Excesses found{};
    coordinates.read([&](Updates& x, auto&&...) {
      map_rule(x, rule);
      found.total = x.sums({magnitudes_of(the_update)})[0];
      map_rule(x, SignRule{});
      found.kept = x.sums({magnitudes_of(the_update)})[0];
    });
    return found;
  };
  const ExcessRule excess = rule_with_sum(scale, coordinates.largest(of_magnitudes), of_magnitudes, measure);
  coordinates.rewrite([&](Updates& x, auto&&...) { map_rule(x, excess); });
}

void scale_to_norm(const Measured& x, double scale, bool only_shrink) {
  const WideFloat length = wide::sqrt(x.total);
  if (x.size() == 0 || (only_shrink && length <= scale)) return;
  const double equal = scale / std::sqrt(static_cast<double>(x.size()));
  if (length == 0) return clip_to(x, equal, equal);
  x.rewrite([&](Updates& values, auto&&...) { scale_wide(values, scale / length); });
}

/// x beside a vector a.
struct Along : Coordinates {
  Along(std::string_view function, const TreeRef& tree, const TreeView& vector)
      : Coordinates(function, tree, {{"a", vector}}) {
    Sums sums{};
    read([&](Updates& x, const Column& a, auto&&) {
      sums = x.sums({products_of(the_update, a), squares_of(a), magnitudes_of(the_update)});
    });
    require_finite(sums);
    x_dot_a = sums[0];
    a_dot_a = sums[1];
  }

  /// x becomes factor * a, plus x if that is `kept`.
  void move(WideFloat factor, bool kept) const {
    rewrite([&](Updates& x, const Column& a, auto&&) {
      map_rule(x, LoadRule{}, a);
      scale_wide(x, factor);
      if (kept) map_rule(x, AddScaledRule{.factor = 1}, parameters);
    });
  }

  WideFloat x_dot_a = 0;
  WideFloat a_dot_a = 0;
};

void move_to_plane(std::string_view function, const TreeRef& x, const TreeView& a, double b, bool only_down) {
  Arguments(function).finite("b", b);
  const Along along(function, x, a);
  const WideFloat gap = b - along.x_dot_a;
  if (only_down ? gap >= 0 : gap == 0) return;
  if (along.a_dot_a == 0)
    fail(function, "expected a set with a point in it, got an a of zeros with b = {}", b);
  along.move(gap / along.a_dot_a, true);
}

std::optional<double> as_number(const TreeView& bound) {
  const bool is_number = bound.kind() == TreeKind::tensor && bound.tensor().shape().rank() == 0 &&
                         is_numeric(bound.tensor().dtype());
  return is_number ? std::optional(bound.tensor().item()) : std::nullopt;
}

template <class InPlace, class... Argument>
Tree projected(const TreeView& tree, InPlace project, const Argument&... arguments) {
  Tree copy = tree.to_tree();
  project(copy, arguments...);
  return copy;
}

}  // namespace

void projection_non_negative_in_place(const TreeRef& tree) {
  clip_to({"projection_non_negative", tree}, 0, std::numeric_limits<double>::infinity());
}

void projection_box_in_place(const TreeRef& tree, const TreeView& lower, const TreeView& upper) {
  const Coordinates coordinates("projection_box", tree, {{"lower", lower, true}, {"upper", upper, true}});
  const std::optional<double> low = as_number(lower);
  const std::optional<double> high = as_number(upper);
  if (low && high && *low <= *high) return clip_to(coordinates, *low, *high);
  coordinates.read([&](Updates& x, const Column& first, const Column& second) {
    map_rule(x, CrossedRule{}, first, second);
    if (x.sums({values_of(the_update)})[0] > 0)
      coordinates.require("lower <= upper",
                          [](const Values& values) { return values.first <= values.second; });
  });
  coordinates.rewrite(
      [](Updates& x, const Column& first, const Column& second) { map_rule(x, BoxRule{}, first, second); },
      false);
}

void projection_hypercube_in_place(const TreeRef& tree, double scale) {
  Arguments("projection_hypercube").limit("scale", scale);
  clip_to({"projection_hypercube", tree}, 0, scale);
}

void projection_linf_ball_in_place(const TreeRef& tree, double scale) {
  Arguments("projection_linf_ball").limit("scale", scale);
  clip_to({"projection_linf_ball", tree}, -scale, scale);
}

void projection_simplex_in_place(const TreeRef& tree, double scale) {
  Arguments("projection_simplex").non_negative("scale", scale);
  const Coordinates x("projection_simplex", tree);
  if (x.require_below_infinity() && x.largest(false) == -HUGE_VAL)
    fail("projection_simplex", "expected a finite value, got only -inf");
  lower_to_sum(x, scale, false);
}

void projection_l1_sphere_in_place(const TreeRef& tree, double scale) {
  lower_to_sum(Measured("projection_l1_sphere", tree, scale, magnitudes_of(the_update)), scale, true);
}

void projection_l1_ball_in_place(const TreeRef& tree, double scale) {
  const Measured x("projection_l1_ball", tree, scale, magnitudes_of(the_update));
  if (x.total > scale) lower_to_sum(x, scale, true);
}

void projection_l2_sphere_in_place(const TreeRef& tree, double scale) {
  scale_to_norm({"projection_l2_sphere", tree, scale, squares_of(the_update)}, scale, false);
}

void projection_l2_ball_in_place(const TreeRef& tree, double scale) {
  scale_to_norm({"projection_l2_ball", tree, scale, squares_of(the_update)}, scale, true);
}

void projection_vector_in_place(const TreeRef& x, const TreeView& a) {
  const Along along("projection_vector", x, a);
  along.move(along.a_dot_a > 0 ? along.x_dot_a / along.a_dot_a : 0, false);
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

Tree projection_simplex(const TreeView& tree, double scale) { return projection_simplex(tree, scale, {}); }

Tree projection_l1_sphere(const TreeView& tree, double scale) {
  return projection_l1_sphere(tree, scale, {});
}

Tree projection_l1_ball(const TreeView& tree, double scale) { return projection_l1_ball(tree, scale, {}); }

Tree projection_l2_sphere(const TreeView& tree, double scale) {
  return projection_l2_sphere(tree, scale, {});
}

Tree projection_l2_ball(const TreeView& tree, double scale) { return projection_l2_ball(tree, scale, {}); }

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
