#include "parallel/cpu_quota.hpp"

#include <cstdint>
#include <fstream>

namespace optx::detail {

std::optional<std::size_t> cpu_quota(const std::filesystem::path& cgroup) {
  // "No limit" is spelt "max" in one and -1 in the other, and reads as at most 0.
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream both(cgroup / "cpu.max"); both) {
    both >> quota >> period;
  } else {
    std::ifstream(cgroup / "cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(cgroup / "cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<std::size_t>((quota - 1) / period + 1);
}

}  // namespace optx::detail
