#include "optx/transforms/clipping.hpp"

#include <cmath>

#include "optx/chain.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/wrappers/conditional.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

Tree clipped(const GradientTransformation& tx, const Tree& grads) {
  return tx.update(grads, tx.init(grads), grads).first;
}

TEST_CASE("no clip divides zero by zero") {
  for (const auto& tx : std::vector<GradientTransformation>{clip_by_global_norm(0), clip_by_block_norm(0),
                                                            clip_by_block_rms(0), adaptive_grad_clip(0)}) {
    check_values(clipped(tx, vec({0, 0})), {0, 0});
  }
}

TEST_CASE("no clip overflows in its norm") {
  for (const auto& tx : std::vector<GradientTransformation>{clip_by_global_norm(1), clip_by_block_norm(1),
                                                            clip_by_block_rms(std::sqrt(0.5))}) {
    check_values(clipped(tx, vec({384, 512}, DType::f16)), {0.6, 0.8});
    check_values(clipped(tx, vec({3e19, 4e19})), {0.6, 0.8});
    check_values(clipped(tx, vec({2.4e38, 3.2e38})), {0.6, 0.8});
    check_values(clipped(tx, vec({1.2e308, 1.6e308}, DType::f64)), {0.6, 0.8});
  }
  check_values(clipped(adaptive_grad_clip(0.5), vec({3e19, 4e19})), {1.5e19, 2e19});
}

TEST_CASE("an infinite gradient is not hidden") {
  const Tree grads = vec({INFINITY, 2});
  check_values(clipped(clip_by_global_norm(1), grads), {INFINITY, 2});
  const auto tx = chain(clip_by_global_norm(1), apply_if_finite(sgd(1), 3));
  const auto [updates, state] = tx.update(grads, tx.init(grads));
  check_values(updates, {0, 0});
  CHECK(std::isinf(std::get<0>(state).norm));
  CHECK(std::isnan(flat(clipped(clip(1), vec({NAN})))[0]));
}

TEST_CASE("adaptive_grad_clip refuses, at init, axes that a leaf lacks") {
  CHECK_REFUSED(adaptive_grad_clip(1).init(Tree{{"deep", Tensor::zeros(DType::f32, {2, 2, 2, 2, 2, 2})}}),
                "'deep'", "at most 5");
  CHECK_REFUSED(adaptive_grad_clip(1, {.axis = Axes{1}}).init(Tree{{"bias", vec({1})}}), "'bias'", "got 1");
}

}  // namespace
}  // namespace optx::test
