#include <cmath>

#include "optx/projections.hpp"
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
  check_values(projection_box(vec({-5, 5}), -INFINITY, 2), {-5, 2});
  CHECK(projection_simplex(Tree{{"none", vec({})}}) == Tree{{"none", vec({})}});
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

TEST_CASE("a projection that is undefined is refused and changes nothing") {
  Tree tree{{"a", vec({5, -5})}, {"b", vec({NAN})}};
  const Tree before = tree;
  CHECK_REFUSED(projection_simplex_in_place(tree), "projection_simplex", "'b'", "nan");
  CHECK_REFUSED(projection_l2_ball_in_place(tree, -1), "projection_l2_ball: scale");
  CHECK_REFUSED(projection_linf_ball_in_place(tree, NAN), "projection_linf_ball: scale");
  CHECK_REFUSED(projection_box_in_place(tree, 0, Tree{{"a", 1.0}, {"b", -1.0}}), "lower <= upper", "'b'");
  CHECK_REFUSED(projection_box_in_place(tree, Tree{{"a", 0.0}}, 1), "lower", "'b'");
  CHECK(tree == before);
  CHECK_REFUSED(projection_vector(vec({1, 2}), vec({1})), "projection_vector", "[2]", "[1]");
  CHECK_REFUSED(projection_hyperplane(vec({1}), vec({0}), 1), "projection_hyperplane", "zeros");
  CHECK_REFUSED(projection_non_negative(rows_of({0}, array({1, 1}, {1}), 2)), "row-sparse");
}

}  // namespace
}  // namespace optx::test
