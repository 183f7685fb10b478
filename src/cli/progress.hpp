#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string_view>

#include "system/system.hpp"

namespace optx::cli {

/// A bar on standard error. It shows only on a terminal, once the work has taken a while, and erases itself.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void show(std::string_view activity, std::size_t done, std::size_t total) {
    if (!on_terminal_ || Clock::now() < next_drawing_) return;
    next_drawing_ = Clock::now() + std::chrono::milliseconds(100);
    drawn_ = true;
    constexpr std::size_t kWidth = 30;
    total = std::max<std::size_t>(total, 1);
    if (done > total) done = (done - 1) % total + 1;  // Some mounts need a second pass.
    fmt::print(stderr, "\r\x1b[K[{:<{}}] {:3}% {}", std::string(kWidth * done / total, '#'), kWidth,
               100 * done / total, activity);
  }

  void erase() {
    if (drawn_) std::fputs("\r\x1b[K", stderr);
    drawn_ = false;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_ = detail::os::errors_go_to_terminal();
  bool drawn_ = false;
  Clock::time_point next_drawing_ = Clock::now() + std::chrono::milliseconds(200);
};

}  // namespace optx::cli
