#include "support/text.hpp"

#ifdef OPTX_HAS_FAST_FLOAT
#include <fast_float/fast_float.h>
#endif

namespace optx::detail {

std::from_chars_result read_number(const char* first, const char* last, double& value) {
#ifdef OPTX_HAS_FAST_FLOAT
  const auto [end, error] = fast_float::from_chars(first, last, value);
  return {end, error};
#else
  return std::from_chars(first, last, value);
#endif
}

}  // namespace optx::detail
