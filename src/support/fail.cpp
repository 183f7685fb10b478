#include "support/fail.hpp"

namespace optx::detail {

void fail_with(std::string_view function, const std::string& message) {
  throw Error(fmt::format("{}: {}", function, message));
}

}  // namespace optx::detail
