#include "support/fail.hpp"

namespace optx::detail {

void fail_with(std::string_view function, fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::format("{}: {}", function, fmt::vformat(format, arguments)));
}

}  // namespace optx::detail
