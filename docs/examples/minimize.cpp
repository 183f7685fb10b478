#include <iostream>
#include <optx/optx.hpp>

int main() {
  // Fits y = a exp(-k t), where neither a nor k may be negative.
  const xt::xarray<double> t{0, 1, 2, 3}, y{2.0, 1.2, 0.74, 0.45};
  const auto squared_error = [&](const optx::TreeView& params, const optx::TreeRef& grad) {
    const double a = params["a"].tensor().item(), k = params["k"].tensor().item();
    const xt::xarray<double> decay = xt::exp(-k * t), error = a * decay - y;
    grad.copy_from({{"a", 2 * xt::sum(error * decay)()}, {"k", -2 * a * xt::sum(error * decay * t)()}});
    return xt::sum(error * error)();
  };
  double a = 1, k = 1;
  const optx::MinimizeResult result = optx::minimize(squared_error, {{"a", a}, {"k", k}}, {.lower = 0.0});
  std::cout << to_string(result.status) << ": " << result.message << "; k = " << k << '\n';

  return result.status == optx::MinimizeStatus::converged && std::abs(k - 0.5) < 0.01 ? 0 : 1;
}
