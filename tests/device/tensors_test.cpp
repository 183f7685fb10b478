// Tensors, trees and sums on a GPU.
#include <limits>
#include <optx/losses.hpp>
#include <optx/optx.hpp>
#include <sstream>
#include <thread>

#include "runs.hpp"
#include "support/folder.hpp"
#include "tensor/elements.hpp"

namespace optx::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor on_gpu(const TensorView& tensor) { return to(tensor, gpu()).tensor(); }

TensorRef part_of(const Tensor& whole, std::ptrdiff_t offset, const Shape& shape, const Strides& strides) {
  return detail::writable(detail::view_within(whole, offset, shape, strides));
}

}  // namespace

TEST_CASE("a tensor's copies stay on its device, and its values are not the CPU's to read") {
  const Tensor tensor = on_gpu(vec({1, 2, 3}));
  const std::string name = to_string(gpu());
  CHECK(Tensor(tensor).device() == gpu());
  CHECK(zeros_like(tensor).tensor().device() == gpu());
  CHECK(cast(tensor, DType::bf16).tensor().device() == gpu());
  check_values(on_cpu(Tensor::full(DType::i16, {2}, -5, gpu())), {-5, -5});
  CHECK((std::ostringstream() << Tree(tensor)).str() == "f32[3] on " + name);

  CHECK_REFUSED(tensor.data(), "data: ", "f32[3] on " + name);
  CHECK_REFUSED(tensor.values<float>(), "values: ", name);
  CHECK_REFUSED(tensor.to_vector(), "to_vector: ", name);
  CHECK_REFUSED(tensor.item(), "item: ", name);
  CHECK_REFUSED(Tensor(tensor, DType::i32), "between floats", name);
  const Tree tree{{"w", tensor}};
  CHECK_REFUSED(tree == tree, "==: ", "'w'", name);  // NOLINT(misc-redundant-expression)
  CHECK_REFUSED(allclose(tree, tree), "allclose: ", "'w'");
  CHECK_REFUSED(mul(tree, tree), "mul: ", "'w'");
  CHECK_REFUSED(max(tree), "max: ", "'w'");
  CHECK_REFUSED(projection_simplex(tree), "projection_simplex: ", "'w'");
  CHECK_REFUSED(l2_loss(xt::xtensor<float, 1>{1, 2, 3}, tensor), "l2_loss: ", name);
  CHECK_REFUSED(grow(tensor, 4), "grow: ", name);
  CHECK_REFUSED(minimize([](const TreeView&, const TreeRef&) { return 0.0; }, Tree(tree)["w"]),
                "minimize: ", name);
  CHECK_REFUSED(only_rows(tree, on_gpu(vec({0}, DType::i64))), "only_rows: ", "the rows", name);
}

TEST_CASE("conversions on a GPU give the CPU's bits, for values that are not finite too") {
  Tensor values = uniform({9, 77}, 1, DType::f64);
  const Values unusual{kInfinity, -kInfinity, std::nan(""), -0.0, 3.4e38, 1e-42, 6e-8, 65520, 1e300};
  std::ranges::copy(unusual, values.values<double>().begin() + 200);
  const std::vector<DType> dtypes{DType::f64, DType::f32, DType::f16,     DType::bf16,
                                  DType::q8,  DType::uq8, DType::q8_rows, DType::uq8_rows};
  for (const DType from : dtypes) {
    for (const DType into : dtypes) {
      CAPTURE(to_string(from), to_string(into));
      const Tensor source(values, from);
      const Tensor expected(source, into);
      CHECK((on_cpu(Tensor(on_gpu(source), into)) == expected));
      Tensor target = Tensor::zeros(into, source.shape(), gpu());
      target.ref().copy_from(source);
      CHECK((on_cpu(target) == expected));
    }
  }
}

TEST_CASE("leaves with any strides or alignment step as plain ones do") {
  const Shape shape{33, 20};
  const GradientTransformation tx = chain(scale_by_adam(), scale_by_trust_ratio(), scale(-0.1));
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    DeviceRun plain(tx, uniform(shape, 1, dtype), gpu());
    plain.step(on_gpu(uniform(shape, 2, dtype)));
    for (const auto& [offset, strides] :
         {std::pair<std::ptrdiff_t, Strides>{1, {20, 1}}, {0, {1, 33}}, {3, {60, 3}}, {640, {-20, 1}}}) {
      CAPTURE(to_string(dtype), offset);
      const Tensor memory = Tensor::zeros(dtype, {2000}, gpu());
      const Tensor gradient_memory = Tensor::zeros(dtype, {2000}, gpu());
      const TensorRef params = part_of(memory, offset, shape, strides);
      const TensorRef grads = part_of(gradient_memory, offset, shape, strides);
      params.copy_from(uniform(shape, 1, dtype));
      grads.copy_from(on_gpu(uniform(shape, 2, dtype)));
      State state = tx.init(params);
      tx.step(params, grads, state);
      CHECK(identical_bits(on_cpu(params), on_cpu(plain.params)));
      CHECK(norm(memory) == Approx(norm(params)).epsilon(1e-12));  // Nothing else was written.
    }
  }
}

TEST_CASE("sums on a GPU neither overflow nor underflow") {
  for (const double size : {1.0, 1e-300, 1e300, 5e-324}) {
    CAPTURE(size);
    const Tensor values = Tensor::full(DType::f64, {40'000}, size, gpu());
    CHECK(norm(values) / size == Approx(200).epsilon(1e-12));
    CHECK(sum(values) / size == Approx(40'000).epsilon(1e-12));
  }
  CHECK(norm(Tensor::full(DType::f32, {300'304}, 0x1p127, gpu())) == 548 * 0x1p127);
  CHECK(dot(on_gpu(vec({1e300, 0, 1e300}, DType::f64)), on_gpu(vec({0, 1e300, 1e-300}, DType::f64))) ==
        Approx(1));
  CHECK(dot(on_gpu(vec({kInfinity}, DType::f64)), on_gpu(vec({1e-300}, DType::f64))) == kInfinity);
  for (const DType dtype : {DType::f32, DType::f64}) {
    CHECK(norm(on_gpu(vec({1, -kInfinity}, dtype))) == kInfinity);
    CHECK(std::isnan(norm(on_gpu(vec({1, std::nan("")}, dtype)))));
  }
}

TEST_CASE("a pass may have more sums than a warp has threads") {
  std::vector<GradientTransformation> links(40, scale_by_param_block_rms());
  links.insert(links.begin(), clip_by_block_norm(1));
  DeviceRun run(chain(links), vec({1.01, -1.01}), gpu());
  run.step(on_gpu(vec({3, 4})));
  const double factor = std::pow(static_cast<double>(1.01F), 40);
  check_values(on_cpu(run.params), {1.01 + 0.6 * factor, -1.01 + 0.8 * factor}, 1e-5);
}

TEST_CASE("random numbers are the CPU's, and extra bits keep small updates") {
  const Tree like{{"a", Tensor::zeros(DType::f32, {1300})}, {"b", Tensor::zeros(DType::f64, {7})}};
  const Noise noise{.distribution = Noise::Distribution::uniform, .key = 5};
  CHECK(identical_bits(on_cpu(random_like(noise, to(like, gpu()))), random_like(noise, like)));
  CHECK(allclose(on_cpu(random_like(5, to(like, gpu()))), random_like(5, like), 1e-5, 1e-6));

  const GradientTransformation descent = sgd(0x1p-12);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const GradientTransformation& tx : std::vector<GradientTransformation>{
             master_weights(descent, {.extra_bits = 8}), master_weights(descent, {.extra_bits = 16}),
             stochastic_rounding(descent)}) {
      const Tensor start = Tensor::full(dtype, {3000}, 1.5);
      const Tensor grads = Tensor::full(dtype, {3000}, 0.75);
      DeviceRun run(tx, start, gpu());
      DeviceRun reference(tx, start, Device::cpu());
      for (int step = 0; step < 128; ++step) {
        run.step(on_gpu(grads));
        reference.step(grads);
      }
      CHECK(sum(run.params) / 3000 == Approx(1.5 - 0.75 / 32).margin(1e-3));
      if (instruction_set() == "avx512") CHECK(identical_bits(run, reference));
    }
  }
}

TEST_CASE("a call that mixes devices is refused, and nothing changes") {
  const std::string name = to_string(gpu());
  const DeviceRun before(adam(0.1), sample_tree(0), Device::cpu());
  DeviceRun run = before.on(gpu());
  const Tree grads = to(sample_tree(1), gpu());
  Tree stray = grads;
  stray["gain"] = 1.0F;
  CHECK_REFUSED(run.tx.step(run.params, stray, run.state), "step: ", "gradient at 'gain' on " + name,
                "on cpu");
  CHECK_REFUSED(run.tx.init(stray), "init: ", "'gain' on " + name);
  State state = before.state;
  CHECK_REFUSED(run.tx.step(run.params, grads, state), "scale_by_adam", "mu at 'conv/0' on " + name,
                "optx::to");
  Tree params = before.params;
  CHECK_REFUSED(run.tx.step(params, sample_tree(1), run.state), "mu at 'conv/0' on cpu", name);
  stray = grads;
  stray["embedding"] = to(rows_of({1}, uniform({1, 6}, 1), 47), gpu());
  CHECK_REFUSED(run.tx.step(run.params, stray, run.state), "row-sparse gradient at 'embedding'", "only_rows");
  CHECK(identical_bits(run, before));
  CHECK((state == before.state));
  CHECK((params == before.params));
}

TEST_CASE("an element rule is refused even if its transformation says that it has none") {
  const Transformation<EmptyState> tx(
      [](const TreeView&) { return EmptyState{}; },
      [](Updates& updates, EmptyState&) { updates.map([](auto update) { return update * 2; }); },
      {.runs_on_gpu = true});
  DeviceRun run(tx, Tree{{"w", vec({1})}}, gpu());
  CHECK_REFUSED(run.step(run.params), "'w'", "element rules");
  check_values(on_cpu(run.params), {1});
}

TEST_CASE("averages are swapped in, and private sums and PyTorch's state pass through a GPU") {
  const auto both = [](const auto& result_on) {
    CHECK(allclose(on_cpu(result_on(gpu())), result_on(Device::cpu())));
  };
  const Folder folder;
  both([&](Device device) {
    DeviceRun run(chain(sgd(0.5), params_ema(0.5)), sample_tree(0), device);
    for (int step = 1; step < 3; ++step) run.step(to(sample_tree(step), device));
    const SwapInAverages averages(run.params, run.state);
    save_checkpoint(folder.path() / "a", run.params, run.state);
    return Tree::list({run.params, load_tree(folder.path() / "a")["params"]});
  });
  both([](Device device) {
    Tree params = to(uniform({50}, 1), device);
    const GradientTransformation tx = dpsgd(0.1, 1, 0.5, 3);
    State state = tx.init(params);
    tx.step(params, to(uniform({4, 50}, 2), device), state);
    return params;
  });
  both([&](Device device) {
    DeviceRun run(sgd(0.1, {.momentum = 0.9}), sample_tree(0), device);
    run.step(to(sample_tree(1), device));
    save_torch_state(folder.path() / "b", run.tx, run.params, run.state);
    run.state = load_torch_state(folder.path() / "b", run.tx, run.params);
    run.step(to(sample_tree(2), device));
    return run.params;
  });
}

TEST_CASE("the average of a measurement follows it to the CPU") {
  const auto measure = [](const TreeView& updates) { return Tree(vec({norm(updates), 1})); };
  DeviceRun run =
      DeviceRun(monitor({{"size", measure_with_ema(measure, 0.5)}}), vec({0, 0}), Device::cpu()).on(gpu());
  run.step(on_gpu(vec({3, 4})));
  check_values(run.state.as<MonitorState>().measurements["size"], {5, 1});
  release_scratch();
  check_values(on_cpu(run.params), {3, 4});
}

TEST_CASE("threads share a GPU") {
  const auto train_with = [](int seed) {
    DeviceRun run(chain(clip_by_global_norm(1), lamb(0.1)), sample_tree(seed), gpu());
    for (int step = 0; step < 20; ++step) run.step(to(sample_tree(seed + step), gpu()));
    return on_cpu(run.params);
  };
  Tree other;
  std::thread thread([&] { other = train_with(2); });
  const Tree own = train_with(1);
  thread.join();
  CHECK(identical_bits(own, train_with(1)));
  CHECK(identical_bits(other, train_with(2)));
}

}  // namespace optx::test
