// The losses that have one value for each prediction.
#include "losses/arrays.hpp"
#include "tensor/elements.hpp"

namespace optx::detail::losses {
namespace {

struct Point {
  double value;
  double slope;
};

/// `loss(prediction, target)` returns a Point.
template <class Formula>
Results each_value(const Inputs& inputs, const TensorView& targets, Formula loss) {
  constexpr std::size_t kChunk = 512;
  Results results{inputs.zeros(inputs.shape()), inputs.zeros(inputs.shape())};
  double x[kChunk];
  double y[kChunk];
  for (std::size_t first = 0; first < targets.size(); first += kChunk) {
    const std::size_t count = std::min(kChunk, targets.size() - first);
    gather_doubles(inputs.first(), first, count, x);
    gather_doubles(targets, first, count, y);
    for (std::size_t i = 0; i < count; ++i) {
      const Point point = loss(x[i], y[i]);
      x[i] = point.value;
      y[i] = point.slope;
    }
    set_values(results.value, first, {x, count});
    set_values(results.grad, first, {y, count});
  }
  return results;
}

template <class Formula>
Results of_errors(const Inputs& inputs, const Targets& targets, Formula loss) {
  const TreeView given = targets.value_or(0.0);
  return each_value(inputs, inputs.broadcast("targets", given),
                    [&](double x, double y) { return loss(x - y); });
}

}  // namespace

Results squared_error(const char* function, const TreeView& predictions, const Targets& targets,
                      double factor) {
  const Inputs inputs(function, predictions);
  if (targets) inputs.shaped("targets", *targets, inputs.shape());
  return of_errors(inputs, targets, [=](double e) { return Point{factor * e * e, 2 * factor * e}; });
}

Results huber(const TreeView& predictions, const Targets& targets, double delta) {
  Arguments("huber_loss").limit("delta", delta);
  return of_errors({"huber_loss", predictions}, targets, [=](double e) {
    const double slope = std::clamp(e, -delta, delta);
    return Point{slope * (e - slope / 2), slope};
  });
}

Results log_cosh(const TreeView& predictions, const Targets& targets) {
  return of_errors({"log_cosh", predictions}, targets, [](double e) {
    // Near 0 the second form would subtract nearly equal numbers.
    return Point{
        std::abs(e) < 1 ? std::log1p(2 * std::pow(std::sinh(e / 2), 2)) : log_add(e, -e) - std::log(2.0),
        std::tanh(e)};
  });
}

Results sigmoid_focal(const char* function, const TreeView& logits, const TreeView& labels,
                      const SigmoidFocalLossOptions& options) {
  const Arguments arguments(function);
  arguments.fraction("alpha", options.alpha.value_or(0)).non_negative("gamma", options.gamma);
  const Inputs inputs(function, logits);
  return each_value(inputs, inputs.broadcast("labels", labels), [&](double x, double y) {
    if (y < 0 || y > 1) arguments.fraction("labels", y);
    const double log_yes = log_sigmoid(x);
    const double log_no = log_sigmoid(-x);
    const Point entropy{-weighted(y, log_yes) - weighted(1 - y, log_no),
                        (1 - y) * std::exp(log_yes) - y * std::exp(log_no)};
    const double weight = options.alpha ? *options.alpha * y + (1 - *options.alpha) * (1 - y) : 1;
    if (options.gamma == 0) return Point{weight * entropy.value, weight * entropy.slope};
    const double log_wrong = log_add(log_yes + std::log1p(-y), log_no + std::log(y));
    const double focus = weight * std::exp(options.gamma * log_wrong);
    const double slope_of_log = (1 - 2 * y) * std::exp(log_yes + log_no - log_wrong);
    return Point{weighted(focus, entropy.value),
                 weighted(focus, entropy.slope + options.gamma * weighted(slope_of_log, entropy.value))};
  });
}

Results hinge(const TreeView& outputs, const TreeView& targets) {
  const Inputs inputs("hinge_loss", outputs);
  return each_value(inputs, inputs.broadcast("targets", targets), [](double x, double y) {
    return Point{std::max(1 - x * y, 0.0), -y * step_at(1 - x * y)};
  });
}

}  // namespace optx::detail::losses
