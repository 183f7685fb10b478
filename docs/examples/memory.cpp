#include <cassert>
#include <optx/optx.hpp>

int main() {
  const optx::Tree model{{"w", optx::Tensor::full(optx::DType::f32, {1000, 1000}, 1)}};

  optx::Tree params = optx::cast(model, optx::DType::bf16);
  auto tx = optx::master_weights(optx::quantized_state(optx::adamw(1e-3)), {.extra_bits = 8});
  auto state = tx.init(params);
  assert(optx::state_bytes(state) < 3'050'000);  // for a million values

  const optx::Tree grads = params;
  for (int step = 0; step < 10; ++step) tx.step(params, grads, state);
  assert(optx::allclose(params, optx::scale(model, 0.99), 0, 0.003));

  const optx::Tree momentum =
      optx::cast(optx::StateView(state).find<optx::ScaleByAdamState>().mu, optx::DType::f32);
  assert(optx::allclose(momentum, optx::scale(model, 0.65), 0.4));
}
