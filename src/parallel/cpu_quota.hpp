#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace optx::detail {

/// The CPUs' worth of time that a container may use, rounded up, from its cgroup folder of either version.
std::optional<std::size_t> cpu_quota(const std::filesystem::path& cgroup = "/sys/fs/cgroup");

}  // namespace optx::detail
