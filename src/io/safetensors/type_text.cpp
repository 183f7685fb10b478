#include "io/safetensors/type_text.hpp"

#include <charconv>

#include "optx/error.hpp"
#include "tensor/elements.hpp"

namespace optx::detail {

std::optional<DType> dtype_named(std::string_view name) {
  for (int number = 0; number <= static_cast<int>(kLastDType); ++number) {
    if (to_string(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  return std::nullopt;
}

std::optional<LeafType> type_with_bytes(std::string_view text, std::size_t bytes) {
  const std::size_t open = std::min(text.find('['), text.size());
  const std::optional<DType> dtype = dtype_named(text.substr(0, open));
  Shape shape;
  for (const char* next = text.data() + open; next < text.data() + text.size(); ++next) {
    std::size_t extent = 0;
    const auto [end, error] = std::from_chars(next, text.data() + text.size(), extent);
    if (error != std::errc()) continue;
    try {
      shape.push_back(extent);
    } catch (const Error&) {  // Too many axes or values.
      return std::nullopt;
    }
    next = end - 1;
  }
  if (!dtype || bytes_of(*dtype, shape) != bytes) return std::nullopt;
  return LeafType{*dtype, shape};
}

}  // namespace optx::detail
