// What the adaptor takes from a module beyond its tensors: buffers, layouts, tied names and changes.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <optx/optx.hpp>
#include <optx/torch.hpp>

#include "old_muon/run.hpp"

// libtorch has logging macros of this name.
#undef CHECK
#include "support/catch.hpp"
#include "support/folder.hpp"

namespace optx::test {
namespace {

namespace nn = torch::nn;
using libtorch::gradients;
using libtorch::Optimizer;
using libtorch::parameters;
using libtorch::read_parameters;
using Names = std::vector<std::string>;

at::Tensor with_gradient(const at::Tensor& tensor) {
  tensor.mutable_grad() = at::ones_like(tensor);
  return tensor;
}

at::Tensor ripple(at::IntArrayRef shape, double phase) {
  return (at::arange(c10::multiply_integers(shape), torch::kDouble).square() + phase).sin().view(shape);
}

/// Batch norm, a buffer that no file can hold, and an embedding that is tied to the head.
struct TiedModel : nn::Module {
  explicit TiedModel(double value) {
    norm = register_module("norm", nn::BatchNorm1d(2));
    tied = register_parameter("embedding", at::zeros({2}));
    register_parameter("head", tied);
    register_buffer("rotations", at::ones({2}, torch::kComplexFloat));
    for (const at::Tensor& each : {tied, norm->weight, norm->running_mean, norm->num_batches_tracked})
      each.detach().fill_(value);
  }

  bool holds(double value) const {
    return tied.eq(value).all().item<bool>() && norm->running_mean.eq(value).all().item<bool>() &&
           norm->num_batches_tracked.item<double>() == value;
  }

  nn::BatchNorm1d norm = nullptr;
  at::Tensor tied;
};

TEST_CASE("buffers go into and out of every kind of file with the parameters") {
  const Folder folder;
  const auto file = folder.path() / "file";
  TiedModel old(7), model(0);
  Optimizer saved(old, adam(0.1)), loaded(model, adam(0.1));
  const int way = GENERATE(0, 1, 2, 3, 4, 5, 6);
  CAPTURE(way);
  way < 2 ? save_tree(file, read_parameters(old))
          : save_checkpoint(file, read_parameters(old), saved.optx_state());
  if (way == 0) parameters(model).copy_from(load_tree(file));
  if (way == 1 || way == 2) {
    const WarmStartReport report = warm_start(file, parameters(model));
    CHECK(report.fresh.empty());
    CHECK(report.unused.empty());
    if (way == 2) warm_start_state(file, read_parameters(model), loaded.optx_state());
  }
  if (way == 3) CHECK(restore_checkpoint(file, parameters(model), loaded.optx_state()).missing.empty());
  if (way == 4) {
    const CheckpointManager manager(folder.path() / "run");
    manager.save(1, read_parameters(old), saved.optx_state());
    manager.restore(parameters(model), loaded.optx_state());
  }
  if (way == 5) {
    save_tree(file, TreeView{{"student", read_parameters(old)}});
    warm_start(file, TreeRef{{"student", parameters(model)}});
  }
  if (way == 6) {
    const Mask mask = select({.exclude = {"bias|running_var"}});
    save_tree(file, filter(read_parameters(old), mask));
    CHECK(load_tree(file)["norm.running_var"].kind() == TreeKind::absent);
    warm_start(file, filter(parameters(model), mask));
  }
  CHECK(model.holds(7));
}

TEST_CASE("a module's file has the names of its state_dict") {
  const Folder folder;
  TiedModel model(1);
  save_tree(folder.path() / "file", read_parameters(model));
  Tree stored = load_tree(folder.path() / "file");
  CHECK(paths(stored) == Names{"embedding", "head", "norm.bias", "norm.num_batches_tracked",
                               "norm.running_mean", "norm.running_var", "norm.weight"});
  stored["head"] = std::vector{2.0F, 2.0F};
  CHECK_REFUSED(parameters(model).copy_from(stored), "'head'");
}

TEST_CASE("buffers are not stepped, decayed or counted") {
  TiedModel model(3);
  CHECK(paths(parameters(model)) == Names{"embedding", "norm.bias", "norm.weight"});
  CHECK(norm(read_parameters(model)) == Approx(6));
  for (const at::Tensor& tensor : model.parameters()) with_gradient(tensor);
  Optimizer(model, adamw(0.1, {.weight_decay = 0.5})).step();
  CHECK(model.norm->running_mean.equal(at::full({2}, 3.0F)));
}

TEST_CASE("a layer's buffers follow its remap, and a file may lack them") {
  const Folder folder;
  const nn::BatchNorm1d old(1), model(2);
  old->running_mean.fill_(7);
  for (const bool has_buffers : {false, true}) {
    save_tree(folder.path() / "file",
              has_buffers ? read_parameters(old) : read_parameters(old->named_parameters()));
    const WarmStartReport report = warm_start(folder.path() / "file", parameters(model), {.remaps = {{""}}});
    CHECK(report.fresh.size() == (has_buffers ? 0 : 3));
    CHECK(model->running_mean.equal(at::tensor({has_buffers ? 7.0F : 0.0F, 0.0F})));
  }
}

TEST_CASE("a parameter that joins a module is refused until a rebuild") {
  nn::Module on_stack;
  const auto shared = std::make_shared<nn::Module>();
  nn::Module& model = GENERATE(false, true) ? *shared : on_stack;
  const nn::Linear layer = model.register_module("layer", nn::Linear(1, 1));
  Optimizer optimizer(model, sgd(1, {.momentum = 0.0})), second(model, sgd(1)),
      fixed(model.named_parameters(), sgd(0));
  const at::Tensor before = with_gradient(layer->weight).detach().clone();

  const int change = GENERATE(0, 1, 2);
  const at::Tensor late = change == 0   ? model.register_parameter("gain", at::ones({1}))
                          : change == 1 ? layer.ptr()->register_parameter("gain", at::ones({1}))
                                        : model.replace_module("layer", nn::Linear(1, 1))->bias;
  late.detach().fill_(1);
  CHECK_NOTHROW(optimizer.step());
  with_gradient(late);
  const char* name = change == 0 ? "'gain'" : change == 1 ? "'layer.gain'" : "'layer.bias'";
  CHECK_REFUSED(optimizer.step(), name, "rebuild");
  CHECK_REFUSED(second.step(), name);
  CHECK(layer->weight.equal(before - 1));
  CHECK_NOTHROW(fixed.step());
  optimizer.rebuild(model);
  optimizer.step();
  CHECK(late.item<double>() == 0);
  CHECK_REFUSED(optimizer.rebuild(model, {.exclude = {"nothing"}}), "'nothing'");
  with_gradient(model.register_parameter("later", at::ones({1})));
  CHECK_REFUSED(optimizer.step(), "'later'");
}

TEST_CASE("borrowed gradients refuse a parameter that has joined the module") {
  nn::Module model;
  nn::Linear layer = model.register_module("layer", nn::Linear(1, 1));
  const TreeView whole = gradients(model), part = gradients(layer);
  with_gradient(layer->register_parameter("gain", at::ones({1})));
  CHECK_REFUSED(norm(whole), "'layer.gain'", "gradients(module)");
  CHECK_REFUSED(norm(part), "'gain'");
  CHECK(norm(gradients(model)) == 1);
}

TEST_CASE("an optimizer outlives its module") {
  std::optional<nn::Module> model(std::in_place);
  const at::Tensor weight = with_gradient(model->register_parameter("weight", at::zeros({1})));
  Optimizer optimizer(*model, sgd(1));
  const nn::Module copy = *model;
  // Another module at the same address is not taken for it.
  with_gradient(model.emplace().register_parameter("other", at::zeros({1})));
  optimizer.step();
  model.reset();
  optimizer.step();
  CHECK(weight.item<double>() == -2);
  CHECK_NOTHROW(Optimizer(nn::Linear(1, 1), sgd(1)).step());
}

/// The change of `module`'s weight in one step.
at::Tensor change_of(const GradientTransformation& tx, nn::Module& module) {
  module.to(torch::kDouble);
  const at::Tensor weight = module.parameters()[0];
  weight.detach().copy_(ripple(weight.sizes(), 1));
  weight.mutable_grad() = ripple(weight.sizes(), 2);
  Optimizer(module, tx).step();
  return weight.detach() - ripple(weight.sizes(), 1);
}

/// The same for a plain matrix of optax's layout, [in, out], made of a weight whose outputs are on `axis`.
at::Tensor change_as_matrix(const GradientTransformation& tx, at::IntArrayRef shape, std::int64_t axis) {
  const at::Tensor weight = ripple(shape, 1).movedim(axis, -1).contiguous();
  const at::Tensor grad = ripple(shape, 2).movedim(axis, -1).contiguous();
  const auto outputs = static_cast<std::size_t>(shape[static_cast<std::size_t>(axis)]);
  const Shape matrix{static_cast<std::size_t>(weight.numel()) / outputs, outputs};
  const TreeRef params = TensorRef(weight.data_ptr(), DType::f64, matrix);
  State state = tx.init(params);
  tx.step(params, TensorView(grad.data_ptr(), DType::f64, matrix), state);
  return weight.movedim(-1, axis) - ripple(shape, 1);
}

TEST_CASE("a module's type tells which axis holds a weight's outputs") {
  const std::vector<std::pair<std::shared_ptr<nn::Module>, std::int64_t>> layers{
      {nn::Linear(3, 5).ptr(), 0},
      {nn::Conv1d(2, 7, 2).ptr(), 0},
      {nn::Conv2d(2, 3, 2).ptr(), 0},
      {nn::Conv2d(2, 1, 2).ptr(), 0},
      {nn::Conv3d(2, 3, 2).ptr(), 0},
      {nn::ConvTranspose1d(2, 7, 2).ptr(), 1},
      {nn::ConvTranspose2d(2, 3, 2).ptr(), 1},
      {nn::ConvTranspose3d(3, 2, 2).ptr(), 1},
      {nn::Embedding(9, 2).ptr(), 1},
      {nn::EmbeddingBag(9, 2).ptr(), 1}};
  for (const auto& [layer, axis] : layers) {
    CAPTURE(layer->name());
    const bool is_table = layer->name().find("Embedding") != std::string::npos;
    const auto check = [&, &layer = layer, axis = axis](const GradientTransformation& tx,
                                                        const GradientTransformation& reference) {
      const at::Tensor change = change_of(tx, *layer);
      CHECK(change.allclose(change_as_matrix(reference, change.sizes(), axis), 1e-9, 1e-12));
    };
    check(muon(0.1), is_table ? adamw(0.1, {.weight_decay = 0, .nesterov = true}) : muon(0.1));
    check(normuon(0.1), is_table ? adam(0.1, {.eps = 1e-10}) : normuon(0.1));
    const auto on_weight = [](const GradientTransformation& tx) {
      return masked(tx, select({.min_rank = 2}));
    };
    for (const GradientTransformation& tx : std::vector<GradientTransformation>{
             adaptive_grad_clip(0.1), on_weight(scale_by_shape()), on_weight(scale_by_normuon())})
      check(tx, tx);
  }
}

TEST_CASE("muon leaves to AdamW what is no layer's matrix, under any wrapper") {
  nn::Module model;
  const nn::Linear head = model.register_module("a_head", nn::Linear(nn::LinearOptions(2, 5).bias(false)));
  model.register_module("table", nn::Embedding(nn::EmbeddingOptions(5, 2)._weight(head->weight)));
  model.register_module("norm", nn::LayerNorm(nn::LayerNormOptions({2, 2})));
  model.register_module("conv", nn::Conv2d(2, 2, 2));
  model.register_parameter("positions", at::ones({1, 4, 2}));
  model.register_parameter("experts", at::ones({3, 2, 2}));
  model.to(torch::kBFloat16);
  for (const at::Tensor& tensor : model.parameters()) with_gradient(tensor);
  for (const GradientTransformation& tx : std::vector<GradientTransformation>{
           muon(0.1), master_weights(muon(0.1)), lookahead(multi_steps(muon(0.1), 1), 2, 0.5),
           mechanize(muon(0.1)), sam(muon(0.1), sgd(0.1))}) {
    Optimizer optimizer(model, tx);
    for (int step = 0; step < 2; ++step) optimizer.step();
    Names matrices;
    for (const auto& [path, leaf] : leaves(optimizer.optx_state().find<MuonState>().mu)) {
      if (leaf.kind() != TreeKind::absent) matrices.push_back(path);
    }
    CHECK(matrices == Names{"conv.weight"});
  }
}

TEST_CASE("a run whose Muon took its matrices by rank names the option, and goes on with it") {
  const std::string name = GENERATE("muon", "normuon");
  const std::string stem = OPTX_SOURCE_DIR "/tests/adaptors/old_muon/" + name;
  const auto make = [&](bool by_rank) {
    return name == "muon" ? muon(0.1, {.matrices_by_rank = by_rank})
                          : normuon(0.1, {.matrices_by_rank = by_rank});
  };
  old_muon::Model model;
  Optimizer by_type(model, make(false)), restored(model, make(true)), loaded(model, make(true));
  CHECK_REFUSED(torch::load(by_type, stem + ".pt"), "matrices_by_rank to true");
  CHECK_REFUSED(restore_checkpoint(stem + ".safetensors", parameters(model), by_type.optx_state()),
                "matrices_by_rank to true", "'conv.weight'");

  const RestoredCheckpoint result =
      restore_checkpoint(stem + ".safetensors", parameters(model), restored.optx_state());
  CHECK(result.missing ==
        Names{"params/norm.num_batches_tracked", "params/norm.running_mean", "params/norm.running_var"});
  torch::load(loaded, stem + ".pt");
  CHECK(loaded.optx_state() == restored.optx_state());
  model.train_with(loaded);
  CHECK(allclose(read_parameters(model), result.extra, 1e-9, 1e-10));
}

TEST_CASE("patterns see every name of a tied weight") {
  const Mask head = select({.include = {"^head"}});
  const auto labels = PerLeaf<Label>::patterns({{"^head", "still"}, {"", "moving"}});
  const GradientTransformation garden =
      build_optimizer(parse_config("{optimizer: {type: lars, lars: {momentum: 0, weight_decay_rate: 1, "
                                   "exclude_from_weight_decay: [head]}},"
                                   " learning_rate: {type: constant, constant: {learning_rate: 1}}}"));
  const std::vector<std::pair<GradientTransformation, double>> cases{
      {selective_transform(sgd(1), head), 4},
      {chain(sgd(1), freeze(head)), 4},
      {multi_transform({{"still", set_to_zero()}, {"moving", sgd(1)}}, labels), 4},
      {chain(add_decayed_weights(0.5, {select({.exclude = {"head"}})}), sgd(1)), 3},
      {chain(sgd(1), layerwise_decay({"head", "norm"}, 0.5)), 3.75},
      {master_weights(selective_transform(sgd(1), head)), 4},
      {selective_transform(selective_transform(sgd(1), head), head), 4},
      {garden, 3}};
  for (const auto& [tx, expected] : cases) {
    TiedModel model(4);
    model.tied.set_data(model.tied.to(torch::kBFloat16));
    with_gradient(model.tied);
    Optimizer(model, tx).step();
    CHECK(model.tied[0].item<double>() == expected);
    CHECK(norm(filter(gradients(model), head)) == Approx(std::sqrt(2)));
  }

  TiedModel model(4);
  Optimizer optimizer(model, trace(0.5));
  with_gradient(model.tied);
  optimizer.step();
  optimizer.rebuild(model, {.exclude = {"^head"}});
  CHECK(norm(optimizer.optx_state().find<TraceState>().trace) == 0);
}

TEST_CASE("a gradient that is a ZeroTensor is zeros") {
  const at::Tensor weight = at::ones({2}).requires_grad_();
  Optimizer optimizer(std::vector{weight}, chain(add_decayed_weights(0.5), sgd(1)));
  for (int step = 0; step < 2; ++step) {
    optimizer.zero_grad();
    weight.sgn().sum().backward();
    if (step == 0) weight.mutable_grad() = at::_efficientzerotensor({2});
    optimizer.step();
  }
  CHECK(weight.equal(at::full({2}, 0.25F)));
}

TEST_CASE("a rate that is written through a cast of the options is set") {
  using torch::optim::AdamWOptions;
  const at::Tensor weight = with_gradient(at::zeros({1}));
  Optimizer optimizer(std::vector{weight}, sgd(1));
  auto& options = static_cast<AdamWOptions&>(optimizer.param_groups()[0].options());
  options.lr(0.5);
  optimizer.step();
  options.lr(options.lr() / 2);
  CHECK(options.get_lr() == 0.25);
  optimizer.step();
  optimizer.set_rate("", 2);
  options.lr(options.lr() / 2);
  optimizer.step();
  CHECK(weight.item<double>() == -1.75);
  options.weight_decay(0.1);
  CHECK_REFUSED(optimizer.step(), "set_lr", "another field");
  CHECK(weight.item<double>() == -1.75);

  Optimizer scheduled(std::vector{weight}, sgd(linear_schedule(1, 0, 9)));
  auto& moving = static_cast<AdamWOptions&>(scheduled.param_groups()[0].options());
  moving.lr(moving.lr() / 2);
  CHECK_REFUSED(scheduled.step(), "set_lr");
  for (int step = 0; step < 2; ++step) moving.lr(0.125), scheduled.step();
  CHECK(weight.item<double>() == -2);

  // Casts to these cannot be run under a sanitizer, but write the same bytes.
  const auto lies_alike = [&](const auto& other) {
    const auto offset = [](const auto& each) {
      return reinterpret_cast<const char*>(&each.lr()) - reinterpret_cast<const char*>(&each);
    };
    return sizeof other <= sizeof options && offset(other) == offset(options);
  };
  CHECK(lies_alike(torch::optim::SGDOptions(1)));
  CHECK(lies_alike(torch::optim::AdamOptions(1)));
  CHECK(lies_alike(torch::optim::RMSpropOptions(1)));
  CHECK(lies_alike(torch::optim::AdagradOptions(1)));
}

}  // namespace
}  // namespace optx::test
