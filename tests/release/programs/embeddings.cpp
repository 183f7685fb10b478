// The code of sparse.md and half-precision.md.
#include <cassert>
#include <cmath>
#include <optx/optx.hpp>

namespace {

// Pulls the rows of the tokens that occur towards (3, 4), which lies outside the allowed ball.
void train_table() {
  optx::Tree params{{"table", xt::zeros<float>({1000, 2})}};
  auto tx = optx::clip_variables(optx::lazy_rows(optx::adam(0.05)), {{"table", optx::Axes{1}}}, 2.0);
  auto state = tx.init(params);
  auto table = optx::as_xtensor<float>(params["table"]);

  for (std::int64_t step = 0; step < 300; ++step) {
    std::vector<std::int64_t> tokens = {7, step % 3, 7};
    xt::xarray<float> rows = xt::zeros<float>({3, 2});
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      rows(i, 0) = table(tokens[i], 0) - 3;
      rows(i, 1) = table(tokens[i], 1) - 4;
    }
    tx.step(params, optx::Tree{{"table", optx::RowSparse{tokens, rows, 1000}}}, state);
  }

  for (const int token : {0, 1, 2, 7})
    assert(std::abs(std::hypot(table(token, 0), table(token, 1)) - 2) < 1e-5);
  assert(table(3, 0) == 0 && table(3, 1) == 0);
}

void train_in_half_precision() {
  const optx::Tree ones = xt::ones<float>({1000});
  optx::Tree params = optx::cast(ones, optx::DType::bf16);
  auto small = optx::stochastic_rounding(
      optx::adamw(1e-3, {.mu_dtype = optx::DType::bf16, .nu_dtype = optx::DType::bf16}));
  auto small_state = small.init(params);
  for (int step = 0; step < 100; ++step) small.step(params, ones, small_state);
  assert(std::abs(optx::dot(params, ones) / 1000 - 0.9) < 0.005);

  params = optx::cast(ones, optx::DType::f16);
  const auto gradients_of_loss_times = [&](double scale) {
    return optx::cast(optx::scale(ones, 4 * scale), optx::DType::f16);
  };
  auto tx = optx::dynamic_loss_scale(optx::master_weights(optx::adamw(1e-3)));
  auto state = tx.init(params);
  for (int step = 0; step < 100; ++step) tx.step(params, gradients_of_loss_times(state.scale), state);
  assert(state.scale == 8192 && std::abs(optx::dot(params, ones) / 1000 - 0.902) < 0.001);
}

}  // namespace

int main() {
  train_table();
  train_in_half_precision();
}
