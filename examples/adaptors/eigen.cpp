// Fits a linear model with L-BFGS, and compares it with Eigen's direct solution.

#include <Eigen/QR>
#include <iostream>
#include <optx/eigen.hpp>
#include <optx/optx.hpp>

int main() {
  const Eigen::MatrixXd inputs = Eigen::MatrixXd::Random(100, 8);
  const Eigen::VectorXd targets = Eigen::VectorXd::Random(100);

  const optx::ValueAndGrad loss = [&](const optx::TreeView& x, const optx::TreeRef& grad) {
    Eigen::VectorXd trial(inputs.cols());
    optx::eigen::borrow(trial).copy_from(x);
    const Eigen::VectorXd residual = inputs * trial - targets;
    grad.copy_from(optx::eigen::borrow(2 * inputs.transpose() * residual));
    return residual.squaredNorm();
  };

  Eigen::VectorXd weights = Eigen::VectorXd::Zero(inputs.cols());
  Eigen::VectorXd gradient(inputs.cols());
  const optx::TreeRef params = optx::eigen::borrow(weights);
  const optx::TreeRef grad = optx::eigen::borrow(gradient);
  const optx::GradientTransformation tx = optx::lbfgs();
  optx::State state = tx.init(params);
  for (int step = 0; step < 20; ++step) {
    const double value = optx::value_and_grad_from_state(loss, params, state, grad);
    tx.step(params, grad, state, {{"value", value}, {"grad", grad}, {"value_fn", loss}});
  }

  const double distance = (weights - inputs.householderQr().solve(targets)).norm();
  std::cout << "distance from the direct solution: " << distance << '\n';
  return distance < 1e-8 ? 0 : 1;
}
