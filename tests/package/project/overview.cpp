// The public API in one page, as a user of the installed package writes it.

#include <cmath>
#include <optx/optx.hpp>

int main() {
  optx::Tree grads;
  grads["dense"]["kernel"] = xt::xarray<float>{{3, 0}, {0, 0}};
  grads["dense"]["bias"] = xt::xarray<float>{0, 4};

  // clang-format off
  optx::Tree params;
  params["dense"]["kernel"] = xt::xarray<float>{{1, 2}, {3, 4}};
  params["dense"]["bias"] = xt::zeros<float>({2});

  optx::Schedule rate = optx::warmup_cosine_decay_schedule(0.0, 3e-4, 100, 10'000);
  auto tx = optx::chain(optx::clip_by_global_norm(1.0),
                        optx::scale_by_adam({.b2 = 0.95}),
                        optx::scale_by_learning_rate(rate));
  auto state = tx.init(params);  // a std::tuple of three plain structs

  // Pure: no argument changes. Passing std::move(state) reuses its memory.
  auto [updates, next] = tx.update(grads, state, params);
  params = optx::apply_updates(params, updates);

  // The same bits, in place, in one pass over memory.
  tx.step(params, grads, state);
  double norm = std::get<0>(state).norm;
  const optx::Tree& mu = std::get<1>(state).mu;

  // Any transformation converts to the one type that fits a class member or comes from a file.
  optx::GradientTransformation any =
      optx::adamw(rate, {.weight_decay = 0.1, .mask = optx::select({.min_rank = 2})});
  optx::State opaque = any.init(params);
  std::int64_t count = opaque.find<optx::ScaleByAdamState>().count;
  // clang-format on

  // The gradient's norm is 5, so clipping turns its 4 into 0.8, and Adam's first moment takes a tenth of
  // that.
  const float moment = optx::as_xtensor<float>(mu["dense"]["bias"])(1);
  const bool right = std::abs(norm - 5) < 1e-6 && std::abs(moment - 0.08) < 1e-6 &&
                     std::get<1>(next).count == 1 && count == 0;
  return right ? 0 : 1;
}
