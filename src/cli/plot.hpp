#pragma once

#include <cstdint>
#include <string>

#include "optx/schedule.hpp"

namespace optx::cli {

// The plots draw steps 0 to `steps` - 1, and throw an Error if a rate that they sample is not finite.
std::string plot_text(const Schedule& rate, std::int64_t steps);
std::string plot_svg(const Schedule& rate, std::int64_t steps);

}  // namespace optx::cli
