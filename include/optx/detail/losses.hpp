// The losses of losses.hpp on tensors, which the library compiles once for all expression types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "optx/tree_view.hpp"

namespace optx {
struct CosineOptions;
struct ClassAxisOptions;
struct SigmoidFocalLossOptions;
struct DiceLossOptions;
struct TripletMarginLossOptions;
struct CtcLossOptions;
}  // namespace optx

namespace optx::detail::losses {

/// The tensors have the dtype of the first argument.
struct Results {
  Tensor value;
  Tensor grad;
  std::size_t left_out = 0;
  /// By the later arguments, for a loss that has those.
  std::vector<Tensor> other_grads{};
};
using Targets = std::optional<TreeView>;

Results squared_error(const char* function, const TreeView& predictions, const Targets& targets,
                      double factor);
Results huber(const TreeView& predictions, const Targets& targets, double delta);
Results log_cosh(const TreeView& predictions, const Targets& targets);
Results sigmoid_focal(const char* function, const TreeView& logits, const TreeView& labels,
                      const SigmoidFocalLossOptions& options);
Results hinge(const TreeView& outputs, const TreeView& targets);

Results softmax_cross_entropy(const TreeView& logits, const TreeView& labels,
                              const ClassAxisOptions& options);
Results integer_cross_entropy(const TreeView& logits, const TreeView& labels,
                              const ClassAxisOptions& options);
Results kl_divergence(const TreeView& log_predictions, const TreeView& targets,
                      const ClassAxisOptions& options);
Tensor smooth_labels(const TreeView& labels, double alpha, const ClassAxisOptions& options);
Results dice(const TreeView& predictions, const TreeView& targets, const DiceLossOptions& options);

Results cosine(const TreeView& predictions, const TreeView& targets, const CosineOptions& options,
               bool as_distance);
Results triplet_margin(const TreeView& anchors, const TreeView& positives, const TreeView& negatives,
                       const TripletMarginLossOptions& options);
Results ntxent(const TreeView& embeddings, const TreeView& labels, double temperature);

Results ctc(const TreeView& logits, const TreeView& logit_paddings, const TreeView& labels,
            const TreeView& label_paddings, const CtcLossOptions& options);

}  // namespace optx::detail::losses
