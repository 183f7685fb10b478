#include <optx/eigen.hpp>
#include <optx/optx.hpp>

#include "support/catch.hpp"

using namespace optx;
using eigen::borrow;

using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

static_assert(std::is_same_v<decltype(borrow(std::declval<Eigen::MatrixXf&>())), TreeRef>);
static_assert(std::is_same_v<decltype(borrow(std::declval<Eigen::MatrixXf&>().row(0))), TreeRef>);
static_assert(std::is_same_v<decltype(borrow(std::declval<const Eigen::MatrixXf&>())), TreeView>);
static_assert(std::is_same_v<decltype(borrow(std::declval<const Eigen::MatrixXf&>().row(0))), TreeView>);
static_assert(std::is_same_v<decltype(borrow(std::declval<Eigen::Map<const Eigen::VectorXf>&>())), TreeView>);
static_assert(std::is_same_v<decltype(borrow(Eigen::MatrixXf())), TreeView>);

namespace {

Tree matrix(std::size_t rows, const std::vector<double>& values) {
  return Tensor({rows, values.size() / rows}, values);
}

}  // namespace

TEMPLATE_TEST_CASE("Eigen's matrices and their parts are the same logical arrays in either order", "",
                   Eigen::MatrixXd, RowMajor) {
  TestType all{{1, 2, 3}, {4, 5, 6}};
  CHECK(borrow(all) == matrix(2, {1, 2, 3, 4, 5, 6}));
  CHECK(borrow(all).tensor().data() == all.data());
  CHECK(borrow(all.transpose()) == matrix(3, {1, 4, 2, 5, 3, 6}));
  CHECK(borrow(all.block(0, 1, 2, 2)) == matrix(2, {2, 3, 5, 6}));
  CHECK(borrow(all.row(1)) == Tree(std::vector<double>{4, 5, 6}));
  CHECK(borrow(all.col(2).array()) == Tree(std::vector<double>{3, 6}));
  CHECK(borrow(2 * all) == matrix(2, {2, 4, 6, 8, 10, 12}));
  CHECK(borrow(TestType(all)) == borrow(all));

  const TreeRef params{{"left", borrow(all.leftCols(2))}, {"right", borrow(all.col(2))}};
  const Tree grads{{"left", matrix(2, {1, 2, 3, 4})}, {"right", std::vector<double>{5, 6}}};
  const GradientTransformation tx = sgd(1);
  State state = tx.init(params);
  tx.step(params, grads, state);
  CHECK(all == TestType{{0, 0, -2}, {1, 1, 0}});
  CHECK_REFUSED((TreeRef{{"all", borrow(all)}, {"row", borrow(all.row(0))}}), "'all'", "'row'");
}

TEST_CASE("a borrowed Eigen matrix is followed when its memory moves") {
  Eigen::VectorXf vector = Eigen::VectorXf::Zero(2);
  const TreeRef borrowed = borrow(vector);
  vector = Eigen::VectorXf::Ones(100);
  CHECK(borrowed == Tree(std::vector<float>(100, 1)));
}

TEST_CASE("Eigen's maps and half types are borrowed") {
  float values[] = {1, 2, 3, 4, 5, 6};
  CHECK(borrow(Eigen::Map<Eigen::VectorXf, 0, Eigen::InnerStride<2>>(values, 3)) ==
        Tree(std::vector<float>{1, 3, 5}));
  const Eigen::Map<Eigen::VectorXf> map(values, 2);
  CHECK(borrow(map.cast<Eigen::half>()) == cast(borrow(map), DType::f16));
  CHECK(borrow(map.cast<Eigen::bfloat16>()) == cast(borrow(map), DType::bf16));
}
