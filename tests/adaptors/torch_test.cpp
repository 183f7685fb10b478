
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <optx/optx.hpp>
#include <optx/torch.hpp>
#include <sstream>

// libtorch has logging macros of this name.
#undef CHECK
#include "support/catch.hpp"
#include "support/folder.hpp"

using namespace optx;

namespace {

struct Network : torch::nn::Module {
  Network() {
    torch::manual_seed(0);
    hidden = register_module("hidden", torch::nn::Linear(4, 8));
    output = register_module("output", torch::nn::Linear(8, 1));
    to(torch::kDouble);
  }

  at::Tensor backward() {
    const at::Tensor x = torch::arange(64, torch::kDouble).square().sin().reshape({16, 4});
    at::Tensor loss = (output(hidden(x).tanh()) - x.sum(1, true)).square().mean();
    loss.backward();
    return loss;
  }

  void train_with(torch::optim::Optimizer& optimizer, int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.zero_grad();
      backward();
      optimizer.step();
    }
  }

  torch::nn::Linear hidden = nullptr;
  torch::nn::Linear output = nullptr;
};

void reload(const torch::optim::Optimizer& from, torch::optim::Optimizer& into) {
  std::stringstream bytes;
  torch::serialize::OutputArchive output;
  output << from;
  output.save_to(bytes);
  torch::serialize::InputArchive input;
  input.load_from(bytes);
  input >> into;
}

}  // namespace

TEST_CASE("adamw trains a module as torch::optim::AdamW does") {
  Network ours;
  Network theirs;
  libtorch::Optimizer optimizer(ours, adamw(0.01, {.b1 = 0.8, .weight_decay = 0.1}));
  torch::optim::AdamW reference(theirs.parameters(),
                                torch::optim::AdamWOptions(0.01).betas({0.8, 0.999}).weight_decay(0.1));
  ours.train_with(optimizer, 100);
  theirs.train_with(reference, 100);
  CHECK(paths(libtorch::parameters(ours)) ==
        std::vector<std::string>{"hidden.bias", "hidden.weight", "output.bias", "output.weight"});
  CHECK(allclose(libtorch::parameters(ours), libtorch::parameters(theirs), 0, 1e-9));
  CHECK(!allclose(libtorch::parameters(ours), libtorch::parameters(Network()), 0, 0.1));
}

TEST_CASE("the optimizer's state is saved and loaded, and another's is refused") {
  Network first;
  Network second;
  libtorch::Optimizer saved(first, adam(0.01));
  libtorch::Optimizer loaded(second, adam(0.01));
  first.train_with(saved, 3);
  libtorch::parameters(second).copy_from(libtorch::read_parameters(first));
  reload(saved, loaded);
  CHECK(loaded.optx_state().find<ScaleByAdamState>().count == 3);
  first.train_with(saved, 2);
  second.train_with(loaded, 2);
  CHECK(libtorch::parameters(first) == libtorch::parameters(second));

  libtorch::Optimizer fewer(first.hidden, adam(0.01));
  CHECK_REFUSED(reload(saved, fewer), "lacks", "mu/bias");
  CHECK(fewer.optx_state().find<ScaleByAdamState>().count == 0);
  libtorch::Optimizer stateless(first, identity());
  CHECK_REFUSED(reload(saved, stateless), "ScaleByAdamState", "which the state lacks");
  CHECK_REFUSED(reload(torch::optim::AdamW(first.parameters()), loaded), "no state of optx");
}

TEST_CASE("an archive holds 8-bit state and corrections as they are, and converts to wide state") {
  const auto small = [](const GradientTransformation& inner) {
    return master_weights(inner, {.extra_bits = 8});
  };
  const GradientTransformation narrow = small(quantized_state(adamw(0.01), {.min_size = 0}));
  const at::Tensor weight = torch::linspace(-1, 1, 300).to(torch::kBFloat16).reshape({20, 15}).t();
  const std::vector<at::Tensor> tensors{weight};
  libtorch::Optimizer first(tensors, narrow), second(tensors, narrow), wide(tensors, small(adamw(0.01)));
  weight.mutable_grad() = weight.clone();
  for (int step = 0; step < 3; ++step) first.step();
  CHECK(weight[0][0].item<double>() == Approx(-0.97).margin(0.005));
  reload(first, second);
  CHECK(second.optx_state() == first.optx_state());

  const Tree moments = first.optx_state().find<ScaleByAdamState>().nu;
  reload(first, wide);
  CHECK(wide.optx_state().find<ScaleByAdamState>().nu == cast(moments, DType::f32));
  libtorch::Optimizer again(tensors, narrow);
  reload(wide, again);
  CHECK(again.optx_state().find<ScaleByAdamState>().nu == moments);
}

TEST_CASE("a closure serves a line search, and its gradients are left in the module") {
  Network network;
  Network untouched;
  const double first = untouched.backward().item<double>();
  libtorch::Optimizer optimizer(network, lbfgs());
  const auto closure = [&] { return optimizer.zero_grad(), network.backward(); };
  CHECK(optimizer.step(closure).item<double>() == first);
  CHECK(libtorch::gradients(network) == libtorch::gradients(untouched));
  for (int step = 0; step < 40; ++step) optimizer.step(closure);
  CHECK(closure().item<double>() < 1e-3 * first);
}

TEST_CASE("tensors are looked up afresh, in any layout and float type") {
  const auto type = GENERATE(torch::kFloat, torch::kHalf, torch::kBFloat16);
  const at::Tensor values = torch::arange(24).reshape({2, 3, 2, 2}).to(type);
  const at::Tensor kernel = torch::zeros_like(values).requires_grad_();
  const at::Tensor unused = torch::ones({2}).requires_grad_();
  libtorch::Optimizer optimizer(std::vector{kernel, unused}, chain(add_decayed_weights(0.5), sgd(1)));
  kernel.set_data((2 * values).contiguous(torch::MemoryFormat::ChannelsLast));
  kernel.mutable_grad() = torch::ones_like(values);
  optimizer.step();
  CHECK(kernel.equal(values - 1));
  CHECK(unused.equal(torch::ones({2})));
  CHECK(libtorch::gradients(std::vector{unused})["0"].kind() == TreeKind::absent);
}

TEST_CASE("tied weights appear once, with the sum of their gradients") {
  torch::nn::Module model;
  const at::Tensor shared = model.register_parameter("embed", torch::ones({2}));
  model.register_parameter("head", shared);
  const at::Tensor alias = model.register_parameter("alias", shared.detach());
  model.register_buffer("seen", torch::zeros({}, torch::kLong));
  CHECK(paths(libtorch::parameters(model)) == std::vector<std::string>{"embed"});
  CHECK(paths(libtorch::parameters(libtorch::Tensors::with_buffers(model))) ==
        std::vector<std::string>{"embed", "seen"});
  libtorch::Optimizer optimizer(model, sgd(1));
  (2 * shared + 3 * alias).sum().backward();
  optimizer.step();
  CHECK(alias.equal(torch::full({2}, -4.0F)));
}

TEST_CASE("a sparse embedding gradient is row-sparse") {
  torch::nn::Embedding table(torch::nn::EmbeddingOptions(4, 2).sparse(true)._weight(torch::zeros({4, 2})));
  table(torch::tensor({3, 1, 3})).sum().backward();
  CHECK(libtorch::gradients(table)["weight"].kind() == TreeKind::row_sparse);
  libtorch::Optimizer(table, sgd(1)).step();
  CHECK(libtorch::parameters(table)["weight"].tensor().to_vector() ==
        std::vector<double>{0, 0, -1, -1, 0, 0, -2, -2});
}

TEST_CASE("autograd notices a step, but not a read") {
  const at::Tensor weight = torch::ones({2}).requires_grad_();
  const at::Tensor loss = weight.square().sum();
  libtorch::Optimizer optimizer(std::vector{weight}, sgd(1));
  CHECK(norm(libtorch::read_parameters(std::vector{weight})) > 0);
  loss.backward({}, true);
  optimizer.step();
  CHECK_THROWS_AS(loss.backward(), c10::Error);
}

TEST_CASE("a step leaves the versions of the tensors that it does not change") {
  const at::Tensor weight = torch::ones({2}).requires_grad_();
  const at::Tensor without_gradient = torch::ones({2});
  const at::Tensor masked_out = torch::ones({2}).requires_grad_();
  const at::Tensor input = torch::ones({2}).requires_grad_();
  const at::Tensor loss = (input * without_gradient * masked_out).sum();
  weight.mutable_grad() = masked_out.mutable_grad() = torch::ones({2});
  libtorch::Optimizer(std::vector{weight, without_gradient, masked_out},
                      selective_transform(chain(adamw(1), params_ema(0.5)), select({.include = {"2"}})))
      .step();
  CHECK(weight._version() > 0);
  CHECK_NOTHROW(loss.backward());
}

TEST_CASE("a sparse gradient that has been zeroed has no rows") {
  torch::nn::Embedding table(torch::nn::EmbeddingOptions(2, 2).sparse(true)._weight(torch::zeros({2, 2})));
  libtorch::Optimizer optimizer(table, sgd(1));
  table(torch::tensor({1})).sum().backward();
  optimizer.step();
  table->weight.mutable_grad().zero_();
  optimizer.step();
  CHECK(libtorch::parameters(table)["weight"].tensor().to_vector() == std::vector<double>{0, 0, -1, -1});
}

TEST_CASE("a leaf without gradients is corrected as in torch::optim::AdamW, across a save") {
  Network ours;
  Network theirs;
  libtorch::Optimizer first(ours, adamw(0.01, {.weight_decay = 0.01}));
  libtorch::Optimizer second(ours, adamw(0.01, {.weight_decay = 0.01}));
  torch::optim::AdamW reference(theirs.parameters(), torch::optim::AdamWOptions(0.01));
  for (const bool frozen : {true, false}) {
    ours.hidden->weight.set_requires_grad(!frozen);
    theirs.hidden->weight.set_requires_grad(!frozen);
    if (!frozen) reload(first, second);
    ours.train_with(frozen ? first : second, 30);
    theirs.train_with(reference, 30);
  }
  CHECK(allclose(libtorch::parameters(ours), libtorch::parameters(theirs), 0, 1e-9));
}

TEST_CASE("an archive knows its rule, its snapshot's layout and its injected constants") {
  Network network;
  libtorch::Optimizer with_adam(network, adam(0.1));
  CHECK_REFUSED(reload(libtorch::Optimizer(network, adamax(0.1)), with_adam), "another optimizer", "adamax");

  const auto with_rate = [](double rate) {
    return chain(snapshot("copy", [](const TreeView& tree) { return tree.to_tree(); }),
                 inject_hyperparams([](const Hyperparams& h) { return sgd(h["rate"]); }, {{"rate", rate}}));
  };
  libtorch::Optimizer saved(network, with_rate(0.1));
  libtorch::Optimizer loaded(network, with_rate(0.01));
  network.output->bias.set_requires_grad(false);
  network.train_with(saved, 1);
  reload(saved, loaded);
  CHECK(loaded.optx_state() == saved.optx_state());
  CHECK(loaded.changed_hyperparams().at(0).given == 0.01);
}

TEST_CASE("a weight's first axis holds its outputs") {
  const auto stepped = [](const GradientTransformation& tx, const at::Tensor& weight,
                          const at::Tensor& grad) {
    const at::Tensor own = weight.clone();
    own.mutable_grad() = grad;
    libtorch::Optimizer(std::vector{own}, tx).step();
    return own;
  };
  const at::Tensor spike = torch::tensor({1.0F, 0.0F, 0.0F, 0.0F});
  CHECK(stepped(muon(0.1), torch::zeros({4, 1}), spike.view({4, 1})).min().item<double>() ==
        Approx(-0.139).margin(1e-3));
  CHECK(stepped(muon(0.1), torch::zeros({1, 4}), spike.view({1, 4})).min().item<double>() ==
        Approx(-0.070).margin(1e-3));

  const at::Tensor units = torch::tensor({10.0F, 1.0F}).repeat_interleave(4);
  for (const std::vector<std::int64_t>& shape : {std::vector<std::int64_t>{2, 4}, {2, 2, 2}, {2, 1, 2, 2}}) {
    const at::Tensor weight = units.view(shape);
    CHECK(stepped(chain(adaptive_grad_clip(0.1), sgd(1)), weight, torch::full(shape, 5.0F))
              .allclose(0.9 * weight));
    CHECK(stepped(chain(centralize(), sgd(1)), weight, weight).allclose(weight));
  }
}

TEST_CASE("a tied weight is warm-started under any of its names") {
  torch::nn::Module model;
  const at::Tensor tied = model.register_parameter("embedding", torch::zeros({2}));
  model.register_parameter("head", tied);
  const test::Folder folder;
  const auto load = [&](const Tree& file, const WarmStartOptions& options) {
    save_tree(folder.path() / "model", file);
    return warm_start(folder.path() / "model", libtorch::parameters(model), options);
  };
  CHECK(load({{"head", std::vector{5.0F, 6.0F}}}, {}).loaded == std::vector<std::string>{"embedding"});
  CHECK(tied.equal(torch::tensor({5.0F, 6.0F})));
  load({{"old", std::vector{7.0F}}}, {.renames = {{"old", "head"}}, .remaps = {{.pattern = "head"}}});
  CHECK(tied.equal(torch::tensor({7.0F, 6.0F})));
}

TEST_CASE("what the adaptor cannot do is refused") {
  torch::nn::Module model;
  model.register_parameter("away", torch::empty({2}, torch::kMeta));
  CHECK_REFUSED(libtorch::parameters(model), "'away'", "CPU", "meta");
  CHECK_REFUSED(libtorch::parameters(std::vector{torch::zeros({2}, torch::kComplexFloat)}), "'0'",
                "ComplexFloat");

  Network network;
  libtorch::Optimizer optimizer(network, sgd(1));
  CHECK_REFUSED(optimizer.param_groups()[0].options().set_lr(0.5), "schedule");
  optimizer.add_param_group(std::vector{torch::ones({2})});
  CHECK_REFUSED(optimizer.step(), "cannot be added");
}
