#include "optx/wrappers/embeddings.hpp"

#include <array>
#include <cmath>

#include "optx/chain.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/transforms/adam.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "optx/wrappers/precision.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("repeated rows are summed first, and the update stays sparse") {
  const auto tx = chain(clip_by_global_norm(1), sgd(1));
  const Tree params = vec({0, 0, 0});
  for (const DType index_type : {DType::i32, DType::i64, DType::u32, DType::u64}) {
    const auto [updates, state] =
        tx.update(Tree(RowSparse{vec({1, 1}, index_type), vec({1, 2}), 3}), tx.init(params), params);
    CHECK(std::get<0>(state).norm == 3);
    CHECK(updates.row_sparse().indices.to_vector() == Values{1});
    check_values(apply_updates(params, updates), {0, -1, 0});
  }
  CHECK(train(tx, params, {rows_of({}, vec({}), 3)}) == params);
}

TEST_CASE("sparse gradients of any row width give the dense result") {
  for (const std::size_t width : {0, 1, 7, 64, 300, 5000}) {
    const Tree start = uniform({300, width}, 1);
    const std::vector<Tree> sparse{rows_of({299, 4, 256, 4, 0}, uniform({5, width}, 2), 300),
                                   rows_of({5, 4}, uniform({2, width}, 3, DType::bf16), 300)};
    const std::vector<Tree> dense{to_dense(sparse[0]), to_dense(sparse[1])};
    CHECK(train(sgd(0.5), start, sparse) == train(sgd(0.5), start, dense));
    CHECK(train(adamw(0.5), start, sparse) == train(adamw(0.5), start, dense));
  }
}

TEST_CASE("many repeated rows give the dense result on any number of threads") {
  const ThreadCount threads(GENERATE(1, 2, 3));
  const std::size_t distinct = GENERATE(1, 2, 251);
  std::vector<std::int64_t> rows(1000);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<std::int64_t>(i * i % distinct);
  constexpr std::size_t kWidth = 67;
  Tensor values = uniform({rows.size(), kWidth}, 2);
  Tensor dense = Tensor::zeros(DType::f32, {300, kWidth});
  for (std::size_t i = 0; i < values.size(); ++i)
    dense.values<float>()[rows[i / kWidth] * kWidth + i % kWidth] += values.values<float>()[i];
  const Tree start = uniform({300, kWidth}, 1);
  CHECK(train(sgd(0.5), start, {rows_of(rows, values, 300)}) == train(sgd(0.5), start, {dense}));
}

TEST_CASE("a RowSparse is borrowed like any array, and axes need no type") {
  std::array<std::vector<float>, 2> tables{{{0, 0}, {0, 0}}};
  std::array<RowSparse, 2> grads{{{vec({0}, DType::i32), vec({1}), 2}, {vec({0}, DType::i32), vec({1}), 2}}};
  const TreeView borrowed{{"tables", grads}};
  grads[1] = {vec({1}, DType::i32), vec({3}), 2};
  const auto tx = clip_variables(sgd(1), {{"tables", {0}}}, 2);
  const TreeRef params{{"tables", tables}};
  auto state = tx.init(params);
  tx.step(params, borrowed, state);
  check_values(params, {-1, 0, 0, -2});
  static_assert(!std::is_constructible_v<TreeRef, RowSparse&>);
}

TEST_CASE("bad rows are refused by leaf, and change nothing") {
  const Tree start{{"bias", vec({1})}, {"table", uniform({3, 2}, 1)}};
  Tree params = start;
  const auto tx = adam(1);
  State state = tx.init(params);
  const auto refused = [&](const Tree& table) {
    return error_of([&] { tx.step(params, Tree{{"bias", vec({1})}, {"table", table}}, state); });
  };
  check_mentions(refused(rows_of({0, 3}, uniform({2, 2}, 1), 3)), {"'table'", "[0, 3)", "got 3"});
  check_mentions(refused(rows_of({-1}, uniform({1, 2}, 1), 3)), {"'table'", "got -1"});
  check_mentions(refused(rows_of({0, 1}, uniform({1, 2}, 1), 3)), {"'table'", "2 indices", "[1, 2]"});
  check_mentions(refused(rows_of({0}, uniform({1, 5}, 1), 3)), {"'table'", "[3, 2]", "[3, 5]"});
  check_mentions(refused(RowSparse{vec({0}), uniform({1, 2}, 1), 3}), {"'table'", "integers", "f32"});
  CHECK(params == start);
  CHECK(state == tx.init(params));
}

TEST_CASE("lazy_rows steps the named rows as a matrix of their own") {
  const auto inner = lamb(0.1, {.weight_decay = 0.5});
  Tree params = array({3, 2}, {1, 2, 3, 4, 5, 6});
  const Tree gradient = uniform({2, 2}, 1);
  const Values own = flat(train(inner, array({2, 2}, {1, 2, 5, 6}), {gradient, gradient}));
  const Tree sparse = rows_of({0, 2}, gradient.tensor(), 3);
  check_values(train(lazy_rows(inner), params, {sparse, sparse}), {own[0], own[1], 3, 4, own[2], own[3]}, 0);

  const GradientTransformation tx = lazy_rows(adam(1, {.b1 = 0.5}));
  State state = tx.init(params);
  tx.step(params, rows_of({1}, array({1, 2}, {2, 4}), 3), state);
  tx.step(params, rows_of({0}, array({1, 2}, {6, 8}), 3), state);
  check_values(state.find<ScaleByAdamState>().mu, {3, 4, 1, 2, 0, 0});
  CHECK_REFUSED(lazy_rows(multi_steps(inner, 2)).init(params), "lazy_rows", "multi_steps");
}

TEST_CASE("accumulated rows reach lazy_rows together") {
  const Tree start = uniform({5, 2}, 1);
  const auto lazy = lazy_rows(adamw(0.1, {.weight_decay = 0.5}));
  const auto row = [](std::int64_t index, double value) {
    return rows_of({index}, array({1, 2}, {value, -value}), 5);
  };
  const std::vector<Tree> whole{rows_of({1, 3}, array({2, 2}, {2, -2, 1, -1}), 5), row(0, 3),
                                to_dense(row(4, 5))};
  const std::vector<Tree> halves{row(3, 2), row(1, 4), row(0, 6), absent, to_dense(row(4, 4)), row(4, 6)};
  CHECK(train(multi_steps(lazy, 2), start, halves) == train(lazy, start, whole));
}

TEST_CASE("half-precision wrappers keep an update on its rows") {
  const Tree params = uniform({4, 2}, 1, DType::bf16);
  for (const auto& tx :
       std::vector<GradientTransformation>{master_weights(sgd(1)), stochastic_rounding(sgd(1))}) {
    CHECK(tx.update(rows_of({2}, uniform({1, 2}, 2), 4), tx.init(params), params).first.kind() ==
          TreeKind::row_sparse);
  }
}

TEST_CASE("the worked cases of variable clipping") {
  const DType dtype = GENERATE(DType::f64, DType::f32, DType::f16);
  const double tolerance = dtype == DType::f16 ? 1e-3 : 1e-6;
  const auto after = [](const Axes& axes, const Tree& start, const Tree& gradient,
                        const GradientTransformation& inner = sgd(3)) {
    return train(clip_variables(inner, axes, 2), start, {gradient});
  };
  const Tree square = array({2, 2}, {0, 1, 2, 3}, dtype);
  const Tree tenths = Tensor::full(dtype, {2, 2}, 0.1);

  SECTION("dense") {
    const Tree result =
        train(clip_variables(sgd(3), {{"A", Axes{1}}}, 2), {{"A", square}, {"B", vec({4, 5}, dtype)}},
              {{{"A", tenths}, {"B", vec({0.01, 0.01}, dtype)}}});
    check_values(result, {-0.3, 0.7, 1.065626539, 1.692465680, 3.97, 4.97}, tolerance);
    CHECK(after({-1}, square, tenths) == result["A"]);
    check_values(after({0, 1}, square, tenths), {-0.182913228, 0.426797533, 1.036508293, 1.646219054},
                 tolerance);
    check_values(after({}, square, tenths), {-0.3, 0.7, 1.7, 2}, tolerance);
  }
  SECTION("sparse") {
    const Tree a = array({3, 2}, {0, 1, 2, 3, 4, 5}, dtype);
    const Tree b = array({3, 2}, {0, 1, 0, 3, 0, 5}, dtype);
    const Tree gradient = rows_of({0, 2}, tenths.tensor(), 3);
    // Momentum makes the update dense, and the named rows are still known.
    for (const GradientTransformation& inner : {sgd(3), sgd(3, {.momentum = 0.9})}) {
      check_values(after({1}, a, gradient, inner), {-0.3, 0.7, 2, 3, 1.237119213, 1.571475757}, tolerance);
    }
    for (const std::int64_t axis : {0, -2}) {
      check_values(after({axis}, b, gradient), {-0.3, 0.249127674, 0, 1.067690031, -0.3, 1.672714381},
                   tolerance);
    }
    check_values(after({1}, a, to_dense(gradient)),
                 {-0.3, 0.7, 1.109400392, 1.664100589, 1.237119213, 1.571475757}, tolerance);
  }
  SECTION("edges") {
    const Tree zeros = Tensor::zeros(dtype, {2, 2});
    check_values(after({1}, array({2, 2}, {3, 4, 3, 4}, dtype), rows_of({0, 0}, zeros.tensor(), 2)),
                 {1.2, 1.6, 3, 4}, tolerance);
    check_values(after({1}, array({2, 2}, {300, 400, 0, 0}, dtype), zeros), {1.2, 1.6, 0, 0},
                 std::max(tolerance, 2e-5));
    CHECK(after({1}, square, absent) == square);
    const Values spoilt = flat(after({1}, array({2, 2}, {NAN, 1, 3, 4}, dtype), zeros));
    CHECK(std::isnan(spoilt[1]));
    CHECK(spoilt[3] == Approx(1.6).margin(tolerance));
  }
}

TEST_CASE("variable clipping over middle axes follows a plain loop") {
  const Tree start = uniform({2, 3, 4, 5}, 1, DType::f64);
  Values expected = flat(start);
  const auto slice = [](std::size_t i) { return i / 20 % 3 * 5 + i % 5; };
  Values squares(15);
  for (std::size_t i = 0; i < expected.size(); ++i) squares[slice(i)] += expected[i] * expected[i];
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] *= 1.5 / std::max(1.5, std::sqrt(squares[slice(i)]));
  check_values(train(clip_variables(sgd(1), Axes{0, 2}, 1.5), start, {zeros_like(start)}), expected, 1e-14);
}

TEST_CASE("variable clipping refuses bad axes and limits") {
  const Tree params{{"table", uniform({2, 2}, 1)}};
  CHECK_REFUSED(clip_variables(sgd(1), Axes{2}, 1).init(params), "'table'", "[-2, 2)", "got 2");
  CHECK_REFUSED(clip_variables(sgd(1), Axes{1, -1}, 1).init(params), "'table'", "repeated");
  CHECK_REFUSED(clip_variables(sgd(1), {{"tabel", Axes{1}}}, 1).init(params), "'tabel'");
  CHECK_REFUSED(clip_variables(sgd(1), Axes{1}, 0), "max_norm");
}

}  // namespace
}  // namespace optx::test
