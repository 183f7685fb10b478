#pragma once

#include <fmt/format.h>

#include <string_view>

#include "optx/error.hpp"

namespace optx::detail {

[[noreturn]] void fail_with(std::string_view function, fmt::string_view format, fmt::format_args arguments);

/// Throws an Error that reads "function: message".
template <class... Args>
[[noreturn]] void fail(std::string_view function, fmt::format_string<const Args&...> format,
                       const Args&... arguments) {
  fail_with(function, format, fmt::make_format_args(arguments...));
}

}  // namespace optx::detail
