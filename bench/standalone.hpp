// For the programs NAME_benchmark.cpp, whose rows standalone.py collects.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

/// True if the program should use small sizes and few rounds.
inline bool is_quick(int argc, char** argv) { return argc > 1 && std::string_view(argv[1]) == "--quick"; }

/// `measure` includes the unit. `target` is empty, or such as "at most 1.5" or "at least 2".
inline void print_row(const std::string& task, const std::string& measure, double value,
                      const std::string& target = "") {
  std::printf("%s\t%s\t%.6g\t%s\n", task.c_str(), measure.c_str(), value, target.c_str());
}

inline constexpr double kMegabyte = 1e6;

/// The peak only rises, so what is measured with it must come before anything that needs more.
inline double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes * 1024 / kMegabyte;
  }
  throw std::runtime_error("cannot read VmHWM in /proc/self/status");
}

/// The median time of each of `calls`. They take turns, so that the machine's drift affects all alike.
inline std::vector<double> median_seconds(int rounds, const std::vector<std::function<void()>>& calls) {
  std::vector<std::vector<double>> times(calls.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      calls[i]();
      times[i].push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::sort(each.begin(), each.end());
    medians.push_back(each[each.size() / 2]);
  }
  return medians;
}

}  // namespace bench
