#include <optional>
#include <optx/optx.hpp>
#include <random>

#include "worker.hpp"

namespace bench {
namespace {

std::optional<optx::GradientTransformation> transformation(const std::string& name) {
  if (name == "sgd") return optx::sgd(learning_rate, {.momentum = 0.9});
  if (name == "adamw" || name == "pure-adamw") return optx::adamw(learning_rate);
  if (name == "clip-adamw") return optx::chain(optx::clip_by_global_norm(1.0), optx::adamw(learning_rate));
  if (name == "lamb") return optx::lamb(learning_rate);
  if (name == "lion") return optx::lion(learning_rate);
  if (name == "adafactor") return optx::adafactor(learning_rate);
  if (name == "five-stages") {
    return optx::chain(optx::clip(1.0), optx::scale_by_belief(), optx::add_decayed_weights(weight_decay),
                       optx::trace(0.9), optx::scale(-learning_rate));
  }
  return std::nullopt;
}

optx::Tree random_tree(const std::vector<Shape>& shapes, float limit) {
  static std::minstd_rand random;
  std::uniform_real_distribution<float> uniform(-limit, limit);
  optx::Tree tree;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    optx::Tree& leaf = tree[std::to_string(i)];
    leaf = optx::Tensor::zeros(optx::DType::f32, shapes[i]);
    for (float& value : leaf.tensor().values<float>()) value = uniform(random);
  }
  return tree;
}

Step make_step(const std::string& name, const std::vector<Shape>& shapes) {
  const std::optional<optx::GradientTransformation> tx = transformation(name);
  if (!tx) return nullptr;
  optx::Tree initial = random_tree(shapes, parameter_limit);
  optx::State initial_state = tx->init(initial);

  return [tx = *tx, pure = name.starts_with("pure-"), params = std::move(initial),
          grads = random_tree(shapes, gradient_limit), state = std::move(initial_state)]() mutable {
    if (pure) {
      auto [updates, next] = tx.update(grads, std::move(state), params);
      state = std::move(next);
      params = optx::apply_updates(std::move(params), updates);
    } else {
      tx.step(params, grads, state);
    }
  };
}

}  // namespace
}  // namespace bench

int main() { bench::serve(OPTX_VERSION_TEXT, bench::make_step); }
