#pragma once

#include <chrono>
#include <cstdint>

namespace demo {

/// Shows the epoch and its mean loss: as a bar on a terminal, and otherwise as one line an epoch.
class Progress {
 public:
  Progress(std::int64_t epochs, std::int64_t steps_per_epoch);

  /// Takes the loss of the step just made. Steps count from 0.
  void report(std::int64_t step, double loss);

 private:
  std::int64_t epochs_;
  std::int64_t steps_per_epoch_;
  bool on_terminal_;
  double loss_sum_ = 0;
  double loss_count_ = 0;
  std::chrono::steady_clock::time_point next_drawing_;
};

}  // namespace demo
