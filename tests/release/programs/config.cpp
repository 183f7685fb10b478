#include <optx/config.hpp>
#include <optx/custom.hpp>

int main() {
  optx::register_transformation("sign_decay", [](const optx::RecipeArguments& arguments) {
    const auto strength = arguments.get<double>("strength", 0.5);
    return optx::stateless_with_tree_map([=](auto u, auto param) { return u + strength * sign(param); });
  });
  const optx::Config config = optx::parse_config("chain: [sign_decay, sgd]");
  const optx::GradientTransformation tx = optx::build_optimizer(config, 0.25);

  optx::Tree params = 2.0;
  optx::State state = tx.init(params);
  tx.step(params, optx::Tree(1.0), state);
  return params.tensor().item() == 1.625 ? 0 : 1;
}
