// An alignment walks through the states blank, label 0, blank, label 1, ..., blank, which are numbered from
// 0.
#include "losses/arrays.hpp"

namespace optx::detail::losses {
namespace {

class Alignments {
 public:
  Alignments(std::vector<std::size_t> labels, std::size_t blank, double log_epsilon)
      : labels_(std::move(labels)), blank_(blank), log_epsilon_(log_epsilon) {}

  /// `frames` has the log-probabilities of the classes, and gets the gradient by their logits. Returns the
  /// loss.
  double take_loss(std::vector<std::vector<double>>& frames) const {
    // For each state, the log-probability of the ways to reach it after each number of frames.
    std::vector<std::vector<double>> reaching(frames.size() + 1, std::vector<double>(states(), -kInfinity));
    std::fill(reaching[0].begin() + 1, reaching[0].end(), log_epsilon_);
    reaching[0][0] = 0;
    for (std::size_t t = 0; t < frames.size(); ++t) {
      for_each_move([&](std::size_t from, std::size_t to, double weight) {
        reaching[t + 1][to] =
            log_add(reaching[t + 1][to], reaching[t][from] + weight + frames[t][class_of(to)]);
      });
    }

    // The same for the ways from a state to the end, which is the last label or the blank after it.
    std::vector<double> finishing(states(), -kInfinity);
    double total = -kInfinity;
    for (std::size_t state = labels_.empty() ? 0 : states() - 2; state < states(); ++state) {
      finishing[state] = 0;
      total = log_add(total, reaching.back()[state]);
    }
    for (std::size_t t = frames.size(); t-- > 0;) {
      std::vector<double> earlier(states(), -kInfinity);
      for_each_move([&](std::size_t from, std::size_t to, double weight) {
        earlier[from] = log_add(earlier[from], weight + frames[t][class_of(to)] + finishing[to]);
      });
      for (double& each : frames[t]) each = total == -kInfinity ? 0 : std::exp(each);
      for (std::size_t state = 0; state < states() && total != -kInfinity; ++state)
        frames[t][class_of(state)] -= std::exp(reaching[t + 1][state] + finishing[state] - total);
      finishing = std::move(earlier);
    }
    return total > 0 ? 0 : -total;  // Rounding can lift a probability above 1.
  }

 private:
  std::size_t states() const { return 2 * labels_.size() + 1; }
  std::size_t class_of(std::size_t state) const { return state % 2 == 0 ? blank_ : labels_[state / 2]; }

  /// Calls `visit(from, to, log-weight)`. A repeated label needs a blank in between.
  template <class Visit>
  void for_each_move(Visit visit) const {
    for (std::size_t to = 0; to < states(); ++to) {
      visit(to, to, 0);
      // optax counts the move to a blank once more, at the weight of a forbidden one.
      if (to > 0) visit(to - 1, to, to % 2 == 0 ? to_blank_ : 0);
      if (to > 1 && to % 2 == 1) visit(to - 2, to, class_of(to) == class_of(to - 2) ? log_epsilon_ : 0);
    }
  }

  std::vector<std::size_t> labels_;
  std::size_t blank_;
  double log_epsilon_;
  double to_blank_ = log_add(0, log_epsilon_);
};

bool is_padding(const char* name, double flag) {
  if (flag != 0 && flag != 1) fail("ctc_loss", "expected {} of 0 or 1, got {}", name, flag);
  return flag == 1;
}

std::vector<std::size_t> labels_of(std::size_t sequence, std::span<const double> labels,
                                   std::span<const double> paddings, std::size_t classes) {
  std::vector<std::size_t> kept;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    if (is_padding("label_paddings", paddings[i])) continue;
    if (kept.size() != i)
      fail("ctc_loss", "expected the padded labels of sequence {} to come last", sequence);
    if (!(labels[i] >= 0 && labels[i] < static_cast<double>(classes)) || labels[i] != std::floor(labels[i]))
      fail("ctc_loss", "expected label {} of sequence {} to be a class below {}, got {}", i, sequence,
           classes, labels[i]);
    kept.push_back(static_cast<std::size_t>(labels[i]));
  }
  return kept;
}

}  // namespace

Results ctc(const TreeView& logits, const TreeView& logit_paddings, const TreeView& labels,
            const TreeView& label_paddings, const CtcLossOptions& options) {
  const Inputs inputs("ctc_loss", logits);
  inputs.require_rank("logits", 3);
  const std::size_t batch = inputs.shape()[0];
  const std::size_t length = inputs.shape()[1];
  const std::size_t classes = inputs.shape()[2];
  Arguments("ctc_loss")
      .require(options.blank_id >= 0 && std::cmp_less(options.blank_id, classes), "blank_id",
               "one of the classes", static_cast<double>(options.blank_id))
      .require(options.log_epsilon < 0, "log_epsilon", "negative", options.log_epsilon);
  const TensorView given = inputs.any("labels", labels);
  if (given.shape().rank() != 2 || given.shape()[0] != batch)
    fail("ctc_loss", "expected labels of shape [{}, length], got {}", batch, to_string(given.shape()));
  Lines wanted(given, 1);
  Lines padded_labels(inputs.shaped("label_paddings", label_paddings, given.shape()), 1);
  Lines padded_frames(inputs.shaped("logit_paddings", logit_paddings, {batch, length}), 1);
  Lines scores(inputs.first(), 2);

  Results results{inputs.zeros({batch}), inputs.zeros(inputs.shape())};
  for (std::size_t sequence = 0; sequence < batch; ++sequence) {
    const std::span<const double> paddings = padded_frames.read(sequence);
    std::vector<std::size_t> lines;
    std::vector<std::vector<double>> frames;
    for (std::size_t t = 0; t < length; ++t) {
      if (is_padding("logit_paddings", paddings[t])) continue;
      const std::span<double> frame = scores.read(lines.emplace_back(sequence * length + t));
      log_softmax(frames.emplace_back(frame.begin(), frame.end()));
    }
    std::vector<std::size_t> own =
        labels_of(sequence, wanted.read(sequence), padded_labels.read(sequence), classes);
    if (frames.empty() && own.empty()) ++results.left_out;
    const Alignments alignments(std::move(own), static_cast<std::size_t>(options.blank_id),
                                options.log_epsilon);
    set_value(results.value, sequence, alignments.take_loss(frames));
    for (std::size_t i = 0; i < lines.size(); ++i) set_values(results.grad, lines[i] * classes, frames[i]);
  }
  return results;
}

}  // namespace optx::detail::losses
