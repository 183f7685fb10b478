#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "optx/error.hpp"

namespace optx::detail {

[[noreturn]] void fail_with(std::string_view function, const std::string& message);

/// Throws an Error that reads "function: message".
template <class... Args>
[[noreturn]] void fail(std::string_view function, fmt::format_string<const Args&...> format,
                       const Args&... arguments) {
  fail_with(function, fmt::format(format, arguments...));
}

}  // namespace optx::detail
