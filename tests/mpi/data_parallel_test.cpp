#include <cmath>
#include <limits>
#include <set>

#include "../../bench/resnet50.hpp"
#include "mpi/world.hpp"
#include "support/transformations.hpp"

using namespace optx;
using namespace optx::test;

namespace {

/// Runs `spread` on each rank's gradients, through `step` and `update`, beside `alone` on their mean.
void check_like_one_process(const GradientTransformation& spread, const GradientTransformation& alone) {
  Tree params = mixed_params();
  Tree pure = params;
  Tree expected = params;
  State state = spread.init(params);
  State pure_state = state;
  State expected_state = alone.init(params);
  for (int step = 0; step < 6; ++step) {
    const Tree grads = mixed_gradient(world().rank, step);
    const ExtraArgs own{{"value", 8.0 + step % 2 + 2 * world().rank}};
    spread.step(params, grads, state, own);
    auto [updates, next] = spread.update(grads, pure_state, pure, own);
    pure = apply_updates(pure, updates);
    pure_state = std::move(next);
    alone.step(expected, mean_mixed_gradient(step), expected_state,
               {{"value", 7.0 + step % 2 + world().ranks}});
    CHECK(grads == mixed_gradient(world().rank, step));
  }
  CHECK(allclose(params, expected, 1e-6, 1e-7));
  CHECK(params == pure);
  CHECK(state == pure_state);
  CHECK(has_same_bits_everywhere(params));
}

Tensor matrix(std::size_t columns, const std::vector<double>& values, DType dtype) {
  return {Tensor({values.size() / columns, columns}, values), dtype};
}

}  // namespace

TEST_CASE("every transformation matches one process, or is refused by name for sharding") {
  const bool sharded = GENERATE(false, true);
  const std::set<std::string> unshardable{"lbfgs",
                                          "scale_by_backtracking_linesearch",
                                          "scale_by_zoom_linesearch",
                                          "snapshot",
                                          "stateless",
                                          "monitor",
                                          "sam/opaque"};
  const auto gradient_of = [](int rank, int step) {
    std::uint64_t seed = 1000 * step + 100 * rank;
    return map(sample_tree(0), [&](const std::string&, const TensorView& param) {
      return coarse_values(param.dtype(), param.shape(), ++seed);
    });
  };
  for (const Subject& subject : all_transformations_and_quantized()) {
    CAPTURE(sharded, subject.name, subject.is_quantized);
    const GradientTransformation alone = subject.build();
    const GradientTransformation spread = parallel(alone, sharded);
    Tree params = sample_tree(1);
    if (sharded && unshardable.contains(subject.name)) {
      check_all_refuse([&] { spread.init(params); },
                       {subject.name.substr(0, subject.name.find('/')), "shard_state"});
      continue;
    }
    Tree expected = params;
    State state = spread.init(params);
    State expected_state = alone.init(params);
    for (int step = 0; step < 4; ++step) {
      Tree total = cast(zeros_like(params), DType::f64);
      for (int rank = 0; rank < world().ranks; ++rank) total = add(total, gradient_of(rank, step));
      const Tree mean = cast(scale(total, 1.0 / world().ranks), DType::f32);
      const Tree own = gradient_of(world().rank, step);
      spread.step(params, own, state, sample_extra_args(params, own, step));
      alone.step(expected, mean, expected_state, sample_extra_args(expected, mean, step));
    }
    CHECK(allclose(params, expected, 1e-6, 1e-6));
    CHECK(has_same_bits_everywhere(params));
  }
}

TEST_CASE("ranks average what each has clipped, and their Hessians") {
  const GradientTransformation tx =
      chain(differentially_private_aggregate(1, 0), parallel(sgd(1), GENERATE(false, true)));
  Tree params = std::vector{0.0};
  State state = tx.init(params);
  tx.step(params, Tensor::full(DType::f64, {2, 1}, 5 + world().rank), state);
  CHECK(allclose(params, std::vector{-1.0}));

  const GradientTransformation curved = parallel(scale_by_sophia({.b2 = 0}), false);
  state = curved.init(params);
  curved.step(params, std::vector{1.0}, state, {{"hessian_diagonal", std::vector{2.0 * world().rank}}});
  CHECK(allclose(state.find<SophiaState>().nu, std::vector{world().ranks - 1.0}));
}

TEST_CASE("every rank counts the decompositions that failed on any") {
  if (skipped_without_lapack()) return;
  const GradientTransformation tx =
      parallel(scale_by_shampoo({.matrix_eps = 0, .precondition_frequency = 1}), GENERATE(false, true));
  Tree params{{"a", Tensor::zeros(DType::f32, {4, 3})}, {"b", Tensor::zeros(DType::f32, {5})}};
  State state = tx.init(params);
  for (int step = 0; step < 2; ++step) tx.step(params, zeros_like(params), state);
  CHECK(state.find_all<ScaleByShampooState>().at(0)->failed_decompositions == 6);
}

TEST_CASE("nested compositions match one process") {
  const bool sharded = GENERATE(false, true);
  const Mask matrices = select({.min_rank = 2});
  const GradientTransformation clipped = chain(clip_by_global_norm(0.5), adamw(0.01, {.mask = matrices}));
  const PerLeaf<Axes> rows{{"embedding", Axes{1}}, {"table", Axes{0}}};
  const std::vector<GradientTransformation> compositions{
      clipped,
      apply_if_finite(multi_steps(clipped, 2), 3),
      multi_steps(chain(scale_by_adam(), clip_by_global_norm(1), scale(-0.01)), 3),
      multi_transform(
          {{"rows", lazy_rows(adam(0.01))}, {"rest", clipped}, {"frozen", set_to_zero()}},
          PerLeaf<Label>::patterns({{"embedding", "rows"}, {"layers/1", "frozen"}, {"", "rest"}})),
      clip_variables(chain(clip_by_global_norm(1), sgd(0.5)), rows, 0.5),
      master_weights(lookahead(clipped, 2, 0.5)),
      stochastic_rounding(clipped)};
  for (std::size_t i = 0; i < compositions.size(); ++i) {
    CAPTURE(sharded, i);
    check_like_one_process(parallel(compositions[i], sharded), compositions[i]);
  }

  const auto around = [](const GradientTransformation& inner) {
    return multi_steps(chain(scale(2.0), inner, scale(0.25)), 2);
  };
  check_like_one_process(around(parallel(clipped, sharded)), around(clipped));
  check_like_one_process(clip_variables(parallel(sgd(1), sharded), rows, 0.5),
                         clip_variables(sgd(1), rows, 0.5));
}

TEST_CASE("leaves of several buckets are averaged, with the same bits on every rank") {
  const GradientTransformation tx = parallel(sgd(1), GENERATE(false, true));
  const auto gradient_of = [](int rank) {
    Tree grads = Tree::list();
    for (const std::size_t size : {600'001, 0, 3, 300'000, 1}) {
      std::vector<float> values(size);
      for (std::size_t i = 0; i < size; ++i)
        values[i] = static_cast<float>(i % 1009 + size % 7) / static_cast<float>(rank + 7);
      grads.push_back(values);
    }
    return grads;
  };
  Tree params = zeros_like(gradient_of(0));
  Tree expected = cast(params, DType::f64);
  for (int rank = 0; rank < world().ranks; ++rank)
    expected = add(expected, gradient_of(rank), -1.0 / world().ranks);
  State state = tx.init(params);
  tx.step(params, gradient_of(world().rank), state);
  CHECK(allclose(params, expected, 1e-6, 0));
  CHECK(has_same_bits_everywhere(params));
}

TEST_CASE("update needs no parameters, and keeps absent and row-sparse leaves so") {
  const GradientTransformation tx = parallel(scale(-1.0), GENERATE(false, true));
  const Tree expected = mean_mixed_gradient(2);
  const Tree updates = tx.update(mixed_gradient(world().rank, 2), tx.init(mixed_params())).first;
  CHECK(updates["bias"].kind() == TreeKind::absent);
  CHECK(updates["embedding"].kind() == TreeKind::row_sparse);
  CHECK(allclose(to_dense(updates), scale(to_dense(expected), -1), 0, 0));
}

TEST_CASE("one leaf on several ranks is counted once in a norm, and its sum does not overflow") {
  const GradientTransformation tx = parallel(clip_by_global_norm(1e300), GENERATE(false, true));
  for (const auto& [dtype, unit] :
       {std::pair{DType::f32, 1.0}, {DType::f16, 15360.0}, {DType::f32, 0x1.8p125}}) {
    const Tree grads = matrix(2, {3 * unit, 4 * unit}, dtype);
    const auto [updates, state] = tx.update(grads, tx.init(grads));
    CHECK(state.find<ClipByGlobalNormState>().norm == Approx(5 * unit));
    CHECK(allclose(updates, grads));
  }
}

TEST_CASE("a NaN or an infinity on one rank makes every rank skip") {
  const GradientTransformation tx = parallel(apply_if_finite(sgd(1), 5), GENERATE(false, true));
  Tree params{{"a", 1.0F}, {"b", 2.0F}};
  State state = tx.init(params);
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()})
    tx.step(params, Tree{{"a", 1.0F}, {"b", world().is_last() ? bad : 1.0F}}, state);
  CHECK(params == Tree{{"a", 1.0F}, {"b", 2.0F}});
  CHECK(state.find<ApplyIfFiniteState>().total_notfinite == 2);
}

TEST_CASE("variables are clipped when the gradient comes from another rank") {
  const bool sharded = GENERATE(false, true);
  const DType dtype = GENERATE(DType::f16, DType::f32, DType::f64);
  const double tolerance = dtype == DType::f16 ? 1e-3 : 1e-6;
  const auto check_step = [&](const Tree& before, const PerLeaf<Axes>& axes, const Tree& grads,
                              const Tree& after) {
    const GradientTransformation tx = parallel(clip_variables(sgd(3), axes, 2), sharded);
    for (int worker = 0; worker < world().ranks; ++worker) {
      Tree params = before;
      State state = tx.init(params);
      tx.step(params, world().rank == worker ? grads : Tree(absent), state);
      CHECK(allclose(params, after, tolerance, tolerance));
    }
  };
  // The other ranks count as zeros in the mean.
  const auto all = [&](const Shape& shape, double mean) {
    return Tensor::full(dtype, shape, mean * world().ranks);
  };

  check_step({{"A", matrix(2, {0, 1, 2, 3}, dtype)}, {"B", matrix(2, {4, 5}, dtype)}}, {{"A", Axes{1}}},
             {{"A", all({2, 2}, 0.1)}, {"B", all({1, 2}, 0.01)}},
             {{"A", matrix(2, {-0.3, 0.7, 1.065626539, 1.692465680}, DType::f64)},
              {"B", matrix(2, {3.97, 4.97}, DType::f64)}});

  const RowSparse rows{std::vector<std::int64_t>{0, 2}, all({2, 2}, 0.1), 3};
  check_step({{"A", matrix(2, {0, 1, 2, 3, 4, 5}, dtype)}, {"B", matrix(2, {0, 1, 0, 3, 0, 5}, dtype)}},
             {{"A", Axes{1}}, {"B", Axes{0}}}, {{"A", rows}, {"B", rows}},
             {{"A", matrix(2, {-0.3, 0.7, 2, 3, 1.237119213, 1.571475757}, DType::f64)},
              {"B", matrix(2, {-0.3, 0.249127674, 0, 1.067690031, -0.3, 1.672714381}, DType::f64)}});
}

TEST_CASE("a line search sees the mean loss and gradient") {
  // The sum over ranks r of |x - r|^2 is least at the mean of the ranks.
  const ValueAndGrad loss = [](const TreeView& x, const TreeRef& grad) {
    const Tree difference = add(x, Tensor::full(DType::f64, {2}, world().rank), -1);
    grad.copy_from(scale(difference, 2));
    return dot(difference, difference);
  };
  const GradientTransformation tx = parallel(lbfgs(), false);
  Tree x = std::vector<double>{30, -7};
  Tree grad = x;
  State state = tx.init(x);
  for (int step = 0; step < 4; ++step) {
    const double value = loss(x, grad);
    tx.step(x, grad, state, {{"value", value}, {"grad", grad}, {"value_fn", loss}});
  }
  CHECK(allclose(x, Tensor::full(DType::f64, {2}, (world().ranks - 1) / 2.0), 0, 1e-9));
  CHECK(has_same_bits_everywhere(x));
}

TEST_CASE("no rank holds much more than its share of ResNet-50's state", "[balance]") {
  const float zero = 0;
  std::vector<TreeView> shapes;
  for (const Shape shape : bench::resnet50_shapes())
    shapes.emplace_back(TensorView(&zero, DType::f32, shape, Strides{}));
  const double own =
      static_cast<double>(state_bytes(parallel(trace(0.9), true).init(TreeView::list(shapes))));
  double total = 0;
  MPI_Allreduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, world().comm);
  CHECK(total == 4 * 25'557'032.0);
  CHECK(own <= 1.2 * total / world().ranks);
}

TEST_CASE("broadcast copies every dtype, whatever the strides") {
  const int root = world().ranks - 1;
  Tree params = world().rank == root ? mixed_params() : zeros_like(mixed_params());
  mpi::broadcast(params, world().comm, root);
  CHECK(params == mixed_params());

  std::vector<float> values =
      world().rank == 0 ? std::vector<float>{1, 2, 3, 4, 5, 6} : std::vector<float>(6);
  const TensorRef leaf(values.data(), DType::f32, {2, 3}, world().rank == 0 ? Strides{3, 1} : Strides{1, 2});
  mpi::broadcast(leaf, world().comm);
  CHECK(leaf.to_vector() == std::vector<double>{1, 2, 3, 4, 5, 6});
}
