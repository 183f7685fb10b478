// optax's losses, each with its gradient.
//
//     auto [loss, grad] = optx::softmax_cross_entropy_with_integer_labels(logits, labels).mean();
//
// The first argument is an xtensor array or expression of floats or doubles, and gives the results their
// type. The others may also be a std::vector or a number, of any type. Targets are broadcast to the first
// argument's shape, unless said otherwise. The arithmetic is in f64. At a kink the gradient is the mean of
// both sides', as in JAX.
#pragma once

#include <algorithm>
#include <concepts>
#include <tuple>
#include <utility>

#include "optx/detail/losses.hpp"
#include "optx/xtensor.hpp"

namespace optx {

/// A loss and its gradient.
template <class T>
struct Loss {
  xt::xarray<T> value;       ///< The loss of each value or example, as in optax.
  xt::xarray<T> grad;        ///< Of the sum of `value`, by the first argument.
  std::size_t left_out = 0;  ///< How many of the examples are padding. Their value is 0.

  /// The mean of `value` without the padding, or 0 if nothing is left, and that mean's gradient.
  std::pair<double, xt::xarray<T>> mean() const& { return Loss(*this).mean(); }
  std::pair<double, xt::xarray<T>> mean() && {
    const auto count =
        static_cast<double>(std::max<std::size_t>(value.size() - std::min(left_out, value.size()), 1));
    double total = 0;
    for (const T each : value.storage()) total += each;
    for (T& each : grad.storage()) each = static_cast<T>(each / count);
    return {total / count, std::move(grad)};
  }

  /// For `auto [value, grad] = loss`.
  template <std::size_t kIndex>
  xt::xarray<T>& get() & {
    return kIndex == 0 ? value : grad;
  }
  template <std::size_t kIndex>
  const xt::xarray<T>& get() const& {
    return kIndex == 0 ? value : grad;
  }
  template <std::size_t kIndex>
  xt::xarray<T>&& get() && {
    return std::move(get<kIndex>());
  }
};

namespace detail {

template <class E>
concept FloatArray = XExpression<E> && (std::same_as<typename E::value_type, float> ||
                                        std::same_as<typename E::value_type, double>);

template <class E>
using ArrayLike = xt::xarray<typename E::value_type>;
template <class E>
using LossLike = Loss<typename E::value_type>;

template <class E>
ArrayLike<E> array_like(const Tensor& tensor) {
  auto array =
      ArrayLike<E>::from_shape(std::vector<std::size_t>(tensor.shape().begin(), tensor.shape().end()));
  const auto values = tensor.values<typename E::value_type>();
  std::copy(values.begin(), values.end(), array.data());
  return array;
}

template <class E>
LossLike<E> loss_like(const losses::Results& results) {
  return {array_like<E>(results.value), array_like<E>(results.grad), results.left_out};
}

}  // namespace detail

// Regression. Each gives one loss a value, of e = predictions - targets. Without targets, e = predictions.

/// e^2. The shapes must be the same.
template <detail::FloatArray E>
detail::LossLike<E> squared_error(const E& predictions, const std::optional<TreeView>& targets = {}) {
  return detail::loss_like<E>(detail::losses::squared_error("squared_error", predictions, targets, 1));
}

/// e^2 / 2. The shapes must be the same.
template <detail::FloatArray E>
detail::LossLike<E> l2_loss(const E& predictions, const std::optional<TreeView>& targets = {}) {
  return detail::loss_like<E>(detail::losses::squared_error("l2_loss", predictions, targets, 0.5));
}

struct HuberLossOptions {
  double delta = 1.0;  ///< Where the loss turns from a parabola into a line.
};

/// e^2 / 2 up to |e| = delta, and delta (|e| - delta / 2) beyond (Huber 1964).
template <detail::FloatArray E>
detail::LossLike<E> huber_loss(const E& predictions, const std::optional<TreeView>& targets = {},
                               const HuberLossOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::huber(predictions, targets, options.delta));
}

/// log(cosh(e)).
template <detail::FloatArray E>
detail::LossLike<E> log_cosh(const E& predictions, const std::optional<TreeView>& targets = {}) {
  return detail::loss_like<E>(detail::losses::log_cosh(predictions, targets));
}

// Two classes. Each gives one loss a value.

struct SigmoidFocalLossOptions {
  std::optional<double> alpha{};  ///< The weight of label 1; label 0 then has 1 - alpha.
  double gamma = 2.0;             ///< How strongly examples that are nearly right are played down.
};

/// -y log(p) - (1 - y) log(1 - p), where p = sigmoid(logits) and the labels y lie in [0, 1].
template <detail::FloatArray E>
detail::LossLike<E> sigmoid_binary_cross_entropy(const E& logits, const TreeView& labels) {
  return detail::loss_like<E>(
      detail::losses::sigmoid_focal("sigmoid_binary_cross_entropy", logits, labels, {.gamma = 0}));
}

/// `sigmoid_binary_cross_entropy` times (y (1 - p) + (1 - y) p)^gamma (Lin et al. 2017, arXiv:1708.02002).
template <detail::FloatArray E>
detail::LossLike<E> sigmoid_focal_loss(const E& logits, const TreeView& labels,
                                       const SigmoidFocalLossOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::sigmoid_focal("sigmoid_focal_loss", logits, labels, options));
}

/// max(0, 1 - predictor_outputs targets), for targets of -1 or 1.
template <detail::FloatArray E>
detail::LossLike<E> hinge_loss(const E& predictor_outputs, const TreeView& targets) {
  return detail::loss_like<E>(detail::losses::hinge(predictor_outputs, targets));
}

// Several classes. The losses have the first argument's shape without the axis of the classes.

struct ClassAxisOptions {
  std::int64_t axis = -1;  ///< The axis of the classes; a negative one counts from the end.
  /// False for the classes to leave out. For the cross-entropies, a mask that lacks that axis marks whole
  /// examples. An example that has no class left, or none of those that its labels name, is padding.
  std::optional<TreeView> where{};
};

/// -sum(labels log(softmax(logits))). A class whose label is 0 adds nothing, even at a logit of -infinity.
template <detail::FloatArray E>
detail::LossLike<E> softmax_cross_entropy(const E& logits, const TreeView& labels,
                                          const ClassAxisOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::softmax_cross_entropy(logits, labels, options));
}

/// -log(softmax(logits)[label]). A label that is no class is an error, unless the example is left out.
template <detail::FloatArray E>
detail::LossLike<E> softmax_cross_entropy_with_integer_labels(const E& logits, const TreeView& labels,
                                                              const ClassAxisOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::integer_cross_entropy(logits, labels, options));
}

/// (1 - alpha) labels + alpha / the number of classes (Müller et al. 2019, arXiv:1906.02629). A class that is
/// left out gets 0, and is not counted.
template <detail::FloatArray E>
detail::ArrayLike<E> smooth_labels(const E& labels, double alpha, const ClassAxisOptions& options = {}) {
  return detail::array_like<E>(detail::losses::smooth_labels(labels, alpha, options));
}

/// sum(targets (log(targets) - log_predictions)). A class whose target is 0 adds nothing.
template <detail::FloatArray E>
detail::LossLike<E> kl_divergence(const E& log_predictions, const TreeView& targets,
                                  const ClassAxisOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::kl_divergence(log_predictions, targets, options));
}

struct DiceLossOptions {
  std::optional<TreeView> class_weights{};  ///< A factor on each class's loss.
  double smooth = 1.0;                      ///< Added above and below the line.
  double alpha = 0.5;                       ///< The weight of false positives.
  double beta = 0.5;                        ///< The weight of false negatives.
  /// The predictions are logits, for a softmax or with one class a sigmoid. False takes them as
  /// probabilities.
  bool apply_softmax = true;
  std::string reduction = "mean";  ///< Over the classes: "mean", "sum" or "none".
  bool ignore_background = false;  ///< Leaves out class 0, if there are others.
  /// The axes that the sums run over; by default all between the first and the last.
  std::optional<std::vector<std::int64_t>> axis{};
};

/// For segmentation, with the classes on the last axis of two arrays of one shape (Milletari et al. 2016,
/// arXiv:1606.04797). With one class, either array may lack that axis. For each class, with p the
/// probabilities and I = sum(p targets):
///
///     1 - (I + smooth) / (I + alpha (sum(p) - I) + beta (sum(targets) - I) + smooth)
template <detail::FloatArray E>
detail::LossLike<E> dice_loss(const E& predictions, const TreeView& targets,
                              const DiceLossOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::dice(predictions, targets, options));
}

// Embeddings.

struct CosineOptions {
  double epsilon = 0.0;             ///< The least that a squared norm counts as.
  std::int64_t axis = -1;           ///< The axis along which the vectors lie.
  std::optional<TreeView> where{};  ///< False for the values to leave out.
};

/// predictions . targets / (|predictions| |targets|), and 0 if either is zero.
template <detail::FloatArray E>
detail::LossLike<E> cosine_similarity(const E& predictions, const TreeView& targets,
                                      const CosineOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::cosine(predictions, targets, options, false));
}

/// 1 - cosine_similarity.
template <detail::FloatArray E>
detail::LossLike<E> cosine_distance(const E& predictions, const TreeView& targets,
                                    const CosineOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::cosine(predictions, targets, options, true));
}

struct TripletMarginLossOptions {
  std::int64_t axis = -1;  ///< The axis along which the vectors lie.
  double norm_degree = 2;  ///< p, at least 1.
  double margin = 1.0;     ///< How much nearer the positive should be.
  double eps = 1e-6;       ///< Added inside the root.
};

/// What triplet_margin_loss returns.
template <class T>
struct TripletLoss {
  xt::xarray<T> value;
  /// Of the sum of `value`, by the anchors and by the other two arguments.
  xt::xarray<T> grad;
  xt::xarray<T> positives_grad;
  xt::xarray<T> negatives_grad;
};

/// max(d(anchors, positives) - d(anchors, negatives) + margin, 0), where d(a, b) = (sum(|a - b|^p) +
/// eps)^(1/p) (Balntas et al. 2016). The three shapes must be the same.
template <detail::FloatArray E>
TripletLoss<typename E::value_type> triplet_margin_loss(const E& anchors, const TreeView& positives,
                                                        const TreeView& negatives,
                                                        const TripletMarginLossOptions& options = {}) {
  const auto results = detail::losses::triplet_margin(anchors, positives, negatives, options);
  return {detail::array_like<E>(results.value), detail::array_like<E>(results.grad),
          detail::array_like<E>(results.other_grads[0]), detail::array_like<E>(results.other_grads[1])};
}

struct NtxentOptions {
  double temperature = 0.07;  ///< What the similarities are divided by.
};

/// One loss for a batch of [n, features] (Chen et al. 2020, arXiv:2002.05709). With s the cosine similarities
/// over the temperature, the loss is the mean over the pairs i, j of one label, or 0 if there are none, of
///
///     -log(exp(s[i, j]) / (exp(s[i, j]) + the sum of exp(s[i, k]) for the k of other labels))
template <detail::FloatArray E>
detail::LossLike<E> ntxent(const E& embeddings, const TreeView& labels, const NtxentOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::ntxent(embeddings, labels, options.temperature));
}

// Sequences.

struct CtcLossOptions {
  std::int64_t blank_id = 0;  ///< The class that stands for no label.
  /// Stands for log(0), so labels that do not fit in their frames have a loss of about its size.
  double log_epsilon = -1e5;
};

/// Connectionist temporal classification (Graves et al. 2006): for each sequence, -log of the probability of
/// all alignments of its labels. `logits` is [batch, frames, classes] and `labels` [batch, length]. The
/// paddings are 1 for the frames and labels to leave out, and 0 for the others; padded labels come last. A
/// sequence with no frame and no label is padding.
template <detail::FloatArray E>
detail::LossLike<E> ctc_loss(const E& logits, const TreeView& logit_paddings, const TreeView& labels,
                             const TreeView& label_paddings, const CtcLossOptions& options = {}) {
  return detail::loss_like<E>(detail::losses::ctc(logits, logit_paddings, labels, label_paddings, options));
}

}  // namespace optx

template <class T>
struct std::tuple_size<optx::Loss<T>> : std::integral_constant<std::size_t, 2> {};
template <std::size_t kIndex, class T>
struct std::tuple_element<kIndex, optx::Loss<T>> : std::type_identity<xt::xarray<T>> {};
