// What param_groups()[0].options() is for libtorch::Optimizer. Include optx/torch.hpp.
#pragma once

#include <torch/optim/adamw.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>

#include "optx/detail/optimizer_core.hpp"

namespace optx::detail {

/// Programs cast a group's options to AdamWOptions and write their fields, which no virtual function sees. So
/// these have the fields, and `apply` looks for changes. The options of SGD, Adam, RMSprop and Adagrad are no
/// larger, and have `lr` in the same place.
class GroupOptions : public torch::optim::AdamWOptions {
 public:
  explicit GroupOptions(std::shared_ptr<OptimizerCore> core) : core_(std::move(core)) { refresh(); }

  std::unique_ptr<torch::optim::OptimizerOptions> clone() const override {
    return std::make_unique<GroupOptions>(*this);
  }
  double get_lr() const override { return fields()[0] != shown_[0] ? written_rate() : core_->rate(""); }
  void set_lr(double rate) override {
    require_only_rate();
    core_->set_rate("", rate);
    refresh();
  }

  /// Hands on a rate that was written to `lr`. A refusal undoes what was written.
  void apply() {
    if (fields() == shown_) return may_be_stale_ ? refresh() : void();
    require_only_rate();
    try {
      core_->set_rate("", written_rate());
    } catch (const Error& error) {
      refresh();
      throw Error(
          std::string(error.what()) +
          " (it was written to the options' lr(), which reads as NaN unless the rate is constant; use "
          "their get_lr and set_lr)");
    }
    refresh();
  }

  /// Makes `lr` the present rate if that is constant. The other fields stand for nothing.
  void refresh() {
    // Arithmetic changes its bits, so a value that is computed from it is noticed too.
    constexpr double kNone = std::numeric_limits<double>::signaling_NaN();
    lr(core_->constant_rate().value_or(kNone))
        .betas({kNone, kNone})
        .eps(kNone)
        .weight_decay(kNone)
        .amsgrad(false);
    shown_ = fields();
    may_be_stale_ = false;
  }

  /// The state may get another rate, so the next `apply` refreshes `lr`.
  void expect_restore() { may_be_stale_ = true; }

 private:
  using Fields = std::array<std::uint64_t, 6>;

  // As bytes, since they may have been written as the fields of another struct.
  Fields fields() const {
    const auto bits = [](const auto& field) {
      std::uint64_t value = 0;
      std::memcpy(&value, &field, sizeof field);
      return value;
    };
    return {bits(lr()),  bits(std::get<0>(betas())), bits(std::get<1>(betas())),
            bits(eps()), bits(weight_decay()),       bits(amsgrad())};
  }

  double written_rate() const { return std::bit_cast<double>(fields()[0]); }

  void require_only_rate() {
    if (std::equal(shown_.begin() + 1, shown_.end(), fields().begin() + 1)) return;
    refresh();
    throw Error(
        "libtorch::Optimizer: expected only the rate of its group's options to change, by set_lr or lr(), "
        "got another field; give that to the transformation, and change it with inject_hyperparams or "
        "rebuild");
  }

  std::shared_ptr<OptimizerCore> core_;
  Fields shown_{};
  bool may_be_stale_ = false;
};

}  // namespace optx::detail
