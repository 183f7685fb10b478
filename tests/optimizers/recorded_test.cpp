// Follows the runs that optax recorded; tests/reference/README.md describes them.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "config/reference.hpp"
#include "optx/optimizers/lbfgs.hpp"
#include "optx/projections.hpp"
#include "optx/transforms/schedule_free.hpp"
#include "support/catch.hpp"

namespace optx::test {
namespace {

using detail::ConfigNode;
using Values = std::vector<double>;

double number(const ConfigNode& node, std::string_view key) { return std::stod(node.find(key)->text); }

/// All leaves end to end.
Values flatten(const TreeView& tree) {
  Values values;
  map(tree, [&](const std::string&, const TensorView& leaf) {
    const Values part = leaf.to_vector();
    values.insert(values.end(), part.begin(), part.end());
    return absent;
  });
  return values;
}

Tree unflatten(const TreeView& like, const double* values) {
  return map(like, [&](const std::string&, const TensorView& leaf) {
    const TensorView part(std::exchange(values, values + leaf.size()), DType::f64, leaf.shape());
    return Tensor(part, leaf.dtype());
  });
}

double rosenbrock(const TreeView& point, const TreeRef& grad) {
  const Values x = flatten(point);
  Values slope(x.size());
  double value = 0;
  for (std::size_t i = 0; i + 1 < x.size(); ++i) {
    const double valley = x[i + 1] - x[i] * x[i];
    value += 100 * valley * valley + (1 - x[i]) * (1 - x[i]);
    slope[i] -= 400 * valley * x[i] + 2 * (1 - x[i]);
    slope[i + 1] += 200 * valley;
  }
  grad.copy_from(unflatten(point, slope.data()));
  return value;
}

struct Recording {
  Recording() {
    const std::string bytes = read_text(std::filesystem::path(OPTX_SOURCE_DIR) / "tests/reference/optax.f32");
    std::vector<float> floats(bytes.size() / sizeof(float));
    std::memcpy(floats.data(), bytes.data(), bytes.size());
    values.assign(floats.begin(), floats.end());
    for (const ConfigNode& leaf : index.find("leaves")->children()) {
      const std::string& path = leaf.find("path")->text;
      const std::size_t slash = path.find('/');
      Tree& top = layout[path.substr(0, slash)];
      const Values extents = numbers(leaf.find("shape"));
      const Shape shape = Shape::from(std::vector<std::size_t>(extents.begin(), extents.end()));
      (slash == std::string::npos ? top : top[path.substr(slash + 1)]) = Tensor::zeros(DType::f64, shape);
      size += shape.count();
    }
  }

  /// The values from the offset that `node` has at `key`.
  const double* at(const ConfigNode& node, std::string_view key) const {
    return &values.at(static_cast<std::size_t>(number(node, key)));
  }

  ConfigNode index = read_reference("optax.json");
  std::size_t steps = static_cast<std::size_t>(number(index, "steps"));
  Values values;
  Tree layout;
  std::size_t size = 0;
};

/// Compares runs of trees, leaf by leaf, in units of the leaf's largest expected value.
void check_close(const Recording& recording, const Values& actual, const double* expected, double tolerance) {
  std::size_t first = 0;
  map(recording.layout, [&](const std::string& path, const TensorView& leaf) {
    double largest = 0, distance = 0;
    std::size_t worst_step = 0;
    for (std::size_t step = 0; step < actual.size() / recording.size; ++step) {
      for (std::size_t i = 0; i < leaf.size(); ++i) {
        const std::size_t at = step * recording.size + first + i;
        if (std::isfinite(expected[at])) largest = std::max(largest, std::abs(expected[at]));
        if (actual[at] == expected[at] || (std::isnan(actual[at]) && std::isnan(expected[at]))) continue;
        const double apart = std::isnan(actual[at] - expected[at]) ? INFINITY : actual[at] - expected[at];
        if (std::abs(apart) > distance) worst_step = step;
        distance = std::max(distance, std::abs(apart));
      }
    }
    first += leaf.size();
    CAPTURE(path, worst_step, distance / largest);
    CHECK(distance <= tolerance * largest);
    return absent;
  });
}

void follow(const Recording& recording, const ConfigNode& recorded, DType dtype) {
  const GradientTransformation tx = build_optimizer(config_of(recorded.find("recipe")));
  const std::string& inputs = recorded.find("inputs")->text;
  Tree params = unflatten(cast(recording.layout, dtype), recording.at(recording.index, "params"));
  State state = tx.init(params);
  Values run;
  // optax leaves the signs of GaLore's second SVD to LAPACK.
  const ConfigNode& options = recorded.find("recipe")->children()[0];
  const std::size_t steps = options.is_map() && options.has("update_proj_gap")
                                ? static_cast<std::size_t>(number(options, "update_proj_gap"))
                                : recording.steps;
  for (std::size_t step = 0; step < steps; ++step) {
    Tree grads = zeros_like(params);
    ExtraArgs extra{{"value", numbers(recording.index.find("values"))[step]}};
    if (inputs == "rosenbrock") {
      extra = {{"value", rosenbrock(params, grads)}, {"grad", grads}, {"value_fn", ValueAndGrad(rosenbrock)}};
    } else {
      grads = unflatten(params, recording.at(recording.index, inputs) + step * recording.size);
    }
    extra.set({"grad_fn", ValueAndGrad(rosenbrock)});
    extra.set({"hessian_diagonal", add(mul(grads, grads), state_like(grads, -0.0625))});
    auto [updates, next] = tx.update(grads, std::move(state), params, extra);
    state = std::move(next);
    // An absent update is a zero one.
    const Values flat = flatten(add(recording.layout, updates));
    run.insert(run.end(), flat.begin(), flat.end());
    params = apply_updates(params, updates);
  }
  const double f32_tolerance = recorded.has("f32_distance") ? 2 * number(recorded, "f32_distance") : 1e-4;
  const double tolerance = dtype == DType::f64 ? 1e-6 : f32_tolerance;
  check_close(recording, run, recording.at(recorded, "updates"), tolerance);
  if (recorded.has("eval_params")) {
    check_close(recording, flatten(schedule_free_eval_params(state, params)),
                recording.at(recorded, "eval_params"), tolerance);
  }
}

}  // namespace

TEST_CASE("transformations follow optax's recorded updates", "[recorded]") {
  const Recording recording;
  const char* only = std::getenv("OPTX_CASES");
  std::size_t followed = 0;
  for (const ConfigNode& recorded : recording.index.find("cases")->children()) {
    const std::string& name = recorded.find("name")->text;
    if (only && (name + detail::write_json(*recorded.find("recipe"))).find(only) == std::string::npos)
      continue;
    if (name.find("galore") != std::string::npos && skipped_without_lapack()) continue;
    for (const DType dtype : {DType::f64, DType::f32}) {
      INFO(name << " in " << to_string(dtype));
      CHECK_NOTHROW(follow(recording, recorded, dtype));
    }
    ++followed;
  }
  CHECK(followed > 0);
}

TEST_CASE("projections give optax's recorded results", "[recorded]") {
  const Recording recording;
  const DType dtype = GENERATE(DType::f64, DType::f32);
  const auto tree_at = [&](const ConfigNode& node, std::string_view key) {
    return unflatten(cast(recording.layout, dtype), recording.at(node, key));
  };
  const Tree x = tree_at(recording.index, "params");
  std::set<std::string> followed;
  for (const ConfigNode& recorded : recording.index.find("functions")->children()) {
    const std::string& name = recorded.find("function")->text;
    if (!name.starts_with("projection_")) continue;
    const ConfigNode& arguments = *recorded.find("arguments");
    const auto tree = [&](std::string_view key) -> Tree {
      return arguments.find(key)->is_map() ? tree_at(*arguments.find(key), "tree") : number(arguments, key);
    };
    const double size = arguments.has("scale") ? number(arguments, "scale") : 1;
    const std::map<std::string, std::function<Tree()>> calls{
        {"projection_non_negative", [&] { return projection_non_negative(x); }},
        {"projection_box", [&] { return projection_box(x, tree("lower"), tree("upper")); }},
        {"projection_hypercube", [&] { return projection_hypercube(x, size); }},
        {"projection_simplex", [&] { return projection_simplex(x, size); }},
        {"projection_l1_sphere", [&] { return projection_l1_sphere(x, size); }},
        {"projection_l1_ball", [&] { return projection_l1_ball(x, size); }},
        {"projection_l2_sphere", [&] { return projection_l2_sphere(x, size); }},
        {"projection_l2_ball", [&] { return projection_l2_ball(x, size); }},
        {"projection_linf_ball", [&] { return projection_linf_ball(x, size); }},

        {"projection_vector", [&] { return projection_vector(x, tree("a")); }},
        {"projection_hyperplane",
         [&] { return projection_hyperplane(x, tree("a"), number(arguments, "b")); }},
        {"projection_halfspace", [&] { return projection_halfspace(x, tree("a"), number(arguments, "b")); }}};
    CAPTURE(name, size, to_string(dtype));
    check_close(recording, flatten(calls.at(name)()), recording.at(recorded, "result"), 1e-6);
    followed.insert(name);
  }
  CHECK(followed.size() == 12);
}

TEST_CASE("L-BFGS solves Rosenbrock's problem in about as many evaluations as optax", "[recorded]") {
  const ConfigNode index = read_reference("optax.json");
  const ConfigNode& recorded = *index.find("lbfgs_rosenbrock");
  const Values pattern = numbers(recorded.find("start"));
  Values start(static_cast<std::size_t>(number(recorded, "dimensions")));
  for (std::size_t i = 0; i < start.size(); ++i) start[i] = pattern[i % pattern.size()];
  const double budget = 1.2 * number(recorded, "evaluations");
  int evaluations = 0;
  const ValueAndGrad objective = [&](const TreeView& x, const TreeRef& grad) {
    ++evaluations;
    return rosenbrock(x, grad);
  };

  const GradientTransformation tx = lbfgs();
  Tree params = start;
  Tree grad = zeros_like(params);
  State state = tx.init(params);
  while (evaluations <= budget) {
    const double value = value_and_grad_from_state(objective, params, state, grad);
    if (norm(grad) < number(recorded, "gradient_norm")) break;
    tx.step(params, grad, state, {{"value", value}, {"grad", grad}, {"value_fn", objective}});
  }
  CHECK(evaluations <= budget);
  CHECK(allclose(params, Tensor::full(DType::f64, {start.size()}, 1), 1e-5));
}

}  // namespace optx::test
