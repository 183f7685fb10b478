#include "progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <string>

namespace demo {

Progress::Progress(std::int64_t epochs, std::int64_t steps_per_epoch)
    : epochs_(epochs), steps_per_epoch_(steps_per_epoch), on_terminal_(isatty(STDOUT_FILENO) != 0) {}

void Progress::report(std::int64_t step, double loss) {
  constexpr std::int64_t width = 30;
  constexpr std::chrono::milliseconds drawing_interval(50);

  loss_sum_ += loss;
  ++loss_count_;
  const std::int64_t done = step + 1;
  const std::int64_t total = epochs_ * steps_per_epoch_;
  const bool ends_epoch = done % steps_per_epoch_ == 0;
  const auto now = std::chrono::steady_clock::now();
  const std::string status =
      fmt::format("epoch {}/{}  loss {:.4f}", step / steps_per_epoch_ + 1, epochs_, loss_sum_ / loss_count_);

  if (on_terminal_ && (now >= next_drawing_ || done == total)) {
    fmt::print("\r[{:<{}}] {:3}%  {}\x1b[K{}", std::string(width * done / total, '='), width,
               100 * done / total, status, done == total ? "\n" : "");
    next_drawing_ = now + drawing_interval;
  } else if (!on_terminal_ && ends_epoch) {
    fmt::print("{}\n", status);
  }
  std::fflush(stdout);
  if (ends_epoch) loss_sum_ = loss_count_ = 0;
}

}  // namespace demo
