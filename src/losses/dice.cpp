#include <numeric>

#include "compose/common.hpp"
#include "linalg/axes.hpp"
#include "losses/arrays.hpp"

namespace optx::detail::losses {
namespace {

/// `array` with a last axis for its one class, if `other` has an axis more.
TensorView with_class_axis(const TensorView& array, const TensorView& other) {
  Shape shape = array.shape();
  if (shape.rank() + 1 == other.shape().rank()) shape.push_back(1);
  return {array.data(), array.dtype(), shape, array.strides()};
}

AxisSet summed_axes(const Inputs& inputs, const DiceLossOptions& options) {
  const std::size_t rank = inputs.shape().rank();
  if (rank < 2)
    fail("dice_loss", "expected predictions of rank 2 or more, got shape {}", to_string(inputs.shape()));
  if (!options.axis) return {(1ULL << (rank - 1)) - 2};
  const AxisSet axes =
      checked_axes(*options.axis, inputs.shape(), "dice_loss", [] { return std::string("the predictions"); });
  if (axes[rank - 1]) fail("dice_loss", "expected axis to leave out the last, which holds the classes");
  return axes;
}

std::vector<double> probabilities(const Inputs& inputs, std::size_t classes, bool from_logits) {
  std::vector<double> values = inputs.first().to_vector();
  for (std::size_t start = 0; start < values.size(); start += classes) {
    const std::span<double> line(&values[start], classes);
    if (from_logits) {
      classes == 1 ? line[0] = log_sigmoid(line[0]) : log_softmax(line);
      for (double& each : line) each = std::exp(each);
    } else if (const double total = std::accumulate(line.begin(), line.end(), 0.0);
               classes > 1 && std::abs(total - 1) > 1e-5) {
      fail("dice_loss", "without apply_softmax, expected each line of predictions to add up to 1, got {}",
           total);
    }
  }
  return values;
}

/// Turns a gradient by the probabilities into one by their logits.
void back_to_logits(std::span<const double> p, std::span<double> grad, std::size_t classes) {
  for (std::size_t start = 0; start < p.size(); start += classes) {
    const double mean = std::inner_product(&p[start], &p[start] + classes, &grad[start], 0.0);
    for (std::size_t i = start; i < start + classes; ++i) grad[i] = p[i] * (grad[i] - mean);
  }
}

/// The sums of one class of one example.
struct Overlap {
  double both = 0;
  double predicted = 0;
  double wanted = 0;
  /// The slope by a probability is flat + by_target * its target.
  double flat = 0;
  double by_target = 0;

  double take_loss(const DiceLossOptions& options, double weight) {
    const double above = both + options.smooth;
    const double below = above + options.alpha * (predicted - both) + options.beta * (wanted - both);
    if (below == 0) return 0;
    flat = weight * above * options.alpha / (below * below);
    by_target = weight * (above * (1 - options.alpha - options.beta) / below - 1) / below;
    return weight * (1 - above / below);
  }
};

}  // namespace

Results dice(const TreeView& predictions, const TreeView& targets, const DiceLossOptions& options) {
  const Arguments arguments("dice_loss");
  arguments.non_negative("smooth", options.smooth)
      .non_negative("alpha", options.alpha)
      .non_negative("beta", options.beta);
  choice_of(arguments, "reduction", options.reduction, {"mean", "sum", "none"});
  const Inputs given("dice_loss", predictions);
  const TensorView wanted = given.any("targets", targets);
  const Inputs inputs("dice_loss", with_class_axis(given.first(), wanted));
  const Shape& shape = inputs.shape();
  const AxisSet summed = summed_axes(inputs, options);
  const std::size_t classes = shape[shape.rank() - 1];
  const std::size_t skipped = options.ignore_background && classes > 1 ? 1 : 0;
  const std::vector<double> weights =
      options.class_weights ? inputs.shaped("class_weights", *options.class_weights, {classes}).to_vector()
                            : std::vector<double>(classes, 1);
  const std::vector<double> y =
      inputs.shaped("targets", with_class_axis(wanted, given.first()), shape).to_vector();
  const std::vector<double> p = probabilities(inputs, classes, options.apply_softmax);

  const Slices slices(shape, summed);
  std::vector<Overlap> overlaps(slices.count());
  slices.for_each([&](std::size_t i, std::size_t slice) {
    overlaps[slice].both += p[i] * y[i];
    overlaps[slice].predicted += p[i];
    overlaps[slice].wanted += y[i];
  });

  Shape kept;
  for (std::size_t axis = 0; axis + 1 < shape.rank(); ++axis) {
    if (!summed[axis]) kept.push_back(shape[axis]);
  }
  const bool by_class = options.reduction == "none";
  if (by_class) kept.push_back(classes - skipped);
  const double share = options.reduction == "mean" ? 1 / static_cast<double>(classes - skipped) : 1;
  std::vector<double> losses(kept.count());
  for (std::size_t slice = 0; slice < overlaps.size(); ++slice) {
    const std::size_t example = slice / classes;
    if (const std::size_t k = slice % classes; k >= skipped)
      losses[by_class ? slice - skipped * (example + 1) : example] +=
          overlaps[slice].take_loss(options, share * weights[k]);
  }

  std::vector<double> grad(p.size());
  slices.for_each([&](std::size_t i, std::size_t slice) {
    grad[i] = overlaps[slice].flat + overlaps[slice].by_target * y[i];
  });
  if (options.apply_softmax) back_to_logits(p, grad, classes);
  Results results{inputs.zeros(kept), inputs.zeros(given.shape())};
  set_values(results.value, 0, losses);
  set_values(results.grad, 0, grad);
  return results;
}

}  // namespace optx::detail::losses
