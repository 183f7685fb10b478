// Stages that must know which axes of a leaf are its outputs.
#include "optx/optx.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

/// The same memory with its axes in reverse order, which turns optax's layout into PyTorch's.
TensorRef outputs_first(Tensor& tensor) {
  Shape shape;
  Strides strides{};
  for (std::size_t axis = tensor.shape().rank(); axis-- > 0;) {
    strides[shape.rank()] = tensor.view().strides()[axis];
    shape.push_back(tensor.shape()[axis]);
  }
  TensorRef view(tensor.data(), tensor.dtype(), shape, strides);
  view.set_layout(WeightLayout::outputs_first);
  return view;
}

void check_same_step(const GradientTransformation& tx, const Shape& shape, DType dtype = DType::f64) {
  Tensor weight = uniform(shape, 1, dtype), grad = uniform(shape, 2, dtype);
  const Tree expected = train(tx, weight, {grad});
  const TreeRef params = outputs_first(weight);
  State state = tx.init(params);
  tx.step(params, outputs_first(grad), state);
  CHECK(allclose(weight, expected, 1e-9, 1e-12));
}

TEST_CASE("a layer is stepped alike in either layout") {
  for (const Shape& shape : {Shape{3, 7}, Shape{7, 3}, Shape{4, 4}}) {
    CAPTURE(shape);
    check_same_step(muon(0.1), shape);
    check_same_step(muon(0.1, {.preconditioning = "aol"}), shape);
    check_same_step(normuon(0.1), shape);
    check_same_step(master_weights(normuon(0.1)), shape, DType::bf16);
    check_same_step(adaptive_grad_clip(0.1), shape);
    check_same_step(master_weights(adaptive_grad_clip(0.125)), shape, DType::bf16);
  }
  check_same_step(adaptive_grad_clip(0.1), {2, 2, 3, 4});
  if (skipped_without_lapack()) return;
  check_same_step(galore(0.1, {.rank = 2}), {4, 4});
  check_same_step(shampoo(0.1, {.matrix_eps = 0.01, .block_size = 6, .start_preconditioning_step = 1}),
                  {2, 2, 3, 7});
}

TEST_CASE("without parameters the gradients tell the layout, and axes that are given keep their meaning") {
  Tensor ones = Tensor::full(DType::f32, {1, 4}, 1);
  const TreeView grads = outputs_first(ones);
  const auto first_update = [&](const GradientTransformation& tx) {
    return flat(tx.update(grads, tx.init(grads)).first);
  };
  CHECK(first_update(scale_by_shape()) == Values(4, 2));
  CHECK(first_update(scale_by_shape({MuonDimensionNumbers{{0}, {1}}})) == Values(4, 1));
  CHECK(Tensor(grads.tensor()).view().layout() == WeightLayout::outputs_last);
}

}  // namespace
}  // namespace optx::test
