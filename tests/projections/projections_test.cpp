#include <cmath>
#include <numeric>

#include "optx/projections.hpp"
#include "optx/remap.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("projections hold at zero and at extreme sizes") {
  check_values(projection_l2_ball(vec({0, 0}), 0), {0, 0});
  check_values(projection_l2_ball(vec({3e200, 4e200}, DType::f64)), {0.6, 0.8});
  check_values(projection_l2_sphere(vec({3e-200, 4e-200}, DType::f64)), {0.6, 0.8});
  check_values(projection_l2_sphere(vec({0, 0, 0, 0})), {0.5, 0.5, 0.5, 0.5});
  check_values(projection_l1_sphere(vec({0, -0.5})), {0.25, -0.75});
  check_values(projection_simplex(vec({1e30, 1e30, -1e30})), {0.5, 0.5, 0});
  check_values(projection_simplex(vec({1, 2}), 0), {0, 0});
  check_values(projection_vector(vec({1, 2}), vec({0, 0})), {0, 0});
  check_values(projection_halfspace(vec({1, 2}), vec({0, 0}), 1), {1, 2});
  check_values(projection_box(vec({-5, 5}), -HUGE_VAL, 2), {-5, 2});
  CHECK(projection_simplex(Tree{{"none", vec({})}}) == Tree{{"none", vec({})}});
}

TEST_CASE("the simplex takes minus infinity to 0, unless there is nothing else") {
  check_values(projection_simplex(vec({0, 0, -HUGE_VAL})), {0.5, 0.5, 0});
  Tree rows = array({2, 2}, {3, -HUGE_VAL, 0, 0});
  check_values(projection_simplex(rows, 1, {.axes = {1}}), {1, 0, 0.5, 0.5});
  rows = array({2, 2}, {3, 3, -HUGE_VAL, -HUGE_VAL});
  CHECK_REFUSED(projection_simplex_in_place(rows, 1, {.axes = {1}}), "projection_simplex", "only -inf");
  CHECK(flat(rows)[0] == 3);
  CHECK_REFUSED(projection_simplex(vec({-HUGE_VAL})), "projection_simplex", "only -inf");
  CHECK_REFUSED(projection_simplex(vec({0, HUGE_VAL})), "projection_simplex", "got inf");
}

TEST_CASE("a projection in place keeps each leaf's dtype and layout, and passes the others") {
  std::vector<float> memory{3, 9, 0, 9};
  Tensor half = vec({4}, DType::bf16);
  std::int64_t count = 7;
  const TensorRef strided(memory.data(), DType::f32, {2}, Strides{2});
  projection_l2_ball_in_place({{"a", strided}, {"b", half}, {"count", count}, {"d", absent}}, 2.5);
  CHECK(memory == std::vector<float>{1.5, 9, 0, 9});
  CHECK(half.item() == 2);
  CHECK(count == 7);
}

TEST_CASE("with axes, each slice is projected as a tree of its own would be") {
  using Project = Tree (*)(const TreeView&, double, const ProjectionOptions&);
  const Project projections[] = {projection_simplex, projection_l1_sphere, projection_l1_ball,
                                 projection_l2_sphere, projection_l2_ball};
  Tensor x = uniform({3, 700, 2}, 0, GENERATE(DType::f64, DType::bf16));
  const auto slice = [](const Tensor& whole, std::size_t i) {
    return TensorView(static_cast<const char*>(whole.data()) + 2 * i * size_of(whole.dtype()), whole.dtype(),
                      {3, 2}, {1400, 1});
  };
  x = remap(x,
            [] {
              std::vector<std::int64_t> first_is_zero(700);
              std::iota(first_is_zero.begin(), first_is_zero.end(), -1);
              return first_is_zero;
            }(),
            {.axis = 1});
  for (const Project project : projections) {
    for (const double scale : {0.0, 1.5, 3.0}) {
      const Tree got = project(x, scale, {.axes = {0, -1}});
      for (const std::size_t i : {0, 1, 2, 3, 682, 683, 699})
        CHECK(allclose(slice(got.tensor(), i), project(slice(x, i), scale, {}), 1e-12, 1e-12));
    }
  }
  check_values(projection_l2_sphere(array({2, 2}, {3, 4, 0, -2}), 1, {.axes = {1}}), {0.6, 0.8, 0, -1});
}

TEST_CASE("a projection that is undefined is refused and changes nothing") {
  Tree tree{{"a", vec({5, -5})}, {"b", vec({NAN})}};
  const Tree before = tree;
  CHECK_REFUSED(projection_simplex_in_place(tree), "projection_simplex", "'b'", "nan");
  CHECK_REFUSED(projection_l2_ball_in_place(tree, -1), "projection_l2_ball: scale");
  CHECK_REFUSED(projection_linf_ball_in_place(tree, NAN), "projection_linf_ball: scale");
  CHECK_REFUSED(projection_box_in_place(tree, 0, Tree{{"a", 1.0}, {"b", -1.0}}), "lower <= upper", "'b'");
  CHECK_REFUSED(projection_box_in_place(tree, Tree{{"a", 0.0}}, 1), "lower", "'b'");
  CHECK_REFUSED(projection_l2_sphere_in_place(tree, 1, {.axes = {0}}), "projection_l2_sphere", "'b'", "nan");
  CHECK_REFUSED(projection_l1_ball_in_place(tree, 1, {.axes = {1}}), "projection_l1_ball", "'a'", "axes");
  CHECK_REFUSED(projection_simplex_in_place(tree, -1, {.axes = {0}}), "projection_simplex: scale");
  CHECK(tree == before);
  CHECK_REFUSED(projection_vector(vec({1, 2}), vec({1})), "projection_vector", "[2]", "[1]");
  CHECK_REFUSED(projection_hyperplane(vec({1}), vec({0}), 1), "projection_hyperplane", "zeros");
  CHECK_REFUSED(projection_non_negative(rows_of({0}, array({1, 1}, {1}), 2)), "row-sparse");
}

}  // namespace
}  // namespace optx::test
