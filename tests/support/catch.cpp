#include "support/catch.hpp"

#include "linalg/blas.hpp"

namespace optx::test {

void check_mentions(const std::string& text, const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    CAPTURE(text, part);
    CHECK(text.find(part) != std::string::npos);
  }
}

bool skipped_if(bool condition, const std::string& why) {
  if (condition) WARN("skipped: " << why);
  return condition;
}

bool skipped_without_lapack() {
  return skipped_if(!detail::blas::has_lapack(), "what needs LAPACK, which this build lacks");
}

}  // namespace optx::test
