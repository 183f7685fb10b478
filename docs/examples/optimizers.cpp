#include <iostream>
#include <optx/optx.hpp>

int main() {
  optx::Tree params{{"embedding", optx::Tensor::full(optx::DType::f32, {100, 8}, 1)},
                    {"hidden", {{"kernel", optx::Tensor::full(optx::DType::f32, {8, 32}, 1)}}}};
  const optx::MuonDimensionNumbers in_by_out{.reduction_axis = {0}, .output_axis = {1}};
  const auto hidden = optx::PerLeaf<optx::MuonDimensionNumbers>::patterns({{"^hidden/", in_by_out}});
  const auto tx = optx::muon(0.02, {.ns_coeffs = "polar_express",
                                    .adam_learning_rate = 3e-4,
                                    .muon_weight_dimension_numbers = hidden,
                                    .gram = true});
  std::cout << optx::describe(tx, params);

  const auto cautious_adamw = optx::chain(optx::cautious(optx::adam(1.0)), optx::scale(-1),
                                          optx::add_decayed_weights(0.1), optx::scale_by_learning_rate(1e-3));
  for (const optx::GradientTransformation& each : {tx, optx::GradientTransformation(cautious_adamw)}) {
    const double before = optx::norm(params);
    optx::State state = each.init(params);
    each.step(params, optx::Tree(params), state);
    if (!(optx::norm(params) < before)) return 1;
  }
}
