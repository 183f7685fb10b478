#include "support/arguments.hpp"

#include <cmath>
#include <string>

#include "support/fail.hpp"

namespace optx::detail {

const Arguments& Arguments::finite(std::string_view name, double value) const {
  return require(std::isfinite(value), name, "finite", value);
}

const Arguments& Arguments::non_negative(std::string_view name, double value) const {
  return require(std::isfinite(value) && value >= 0, name, "finite and at least 0", value);
}

const Arguments& Arguments::positive(std::string_view name, double value) const {
  return require(std::isfinite(value) && value > 0, name, "finite and above 0", value);
}

const Arguments& Arguments::fraction(std::string_view name, double value) const {
  return require(value >= 0 && value <= 1, name, "in [0, 1]", value);
}

const Arguments& Arguments::decay(std::string_view name, double value) const {
  return require(value >= 0 && value < 1, name, "in [0, 1)", value);
}

const Arguments& Arguments::limit(std::string_view name, double value) const {
  return require(value >= 0, name, "at least 0", value);
}

const Arguments& Arguments::at_least(std::string_view name, std::int64_t value, std::int64_t minimum) const {
  if (value < minimum) refuse(name, fmt::format("at least {}", minimum), std::to_string(value));
  return *this;
}

const Arguments& Arguments::schedule(std::string_view name, const ScalarOrSchedule& value) const {
  if (!value.has_value()) refuse(name, "a number or a schedule", "an empty function");
  return finite(name, value.constant().value_or(0));
}

const Arguments& Arguments::float_dtype(std::string_view name, std::optional<DType> value) const {
  if (value && !is_float(*value)) refuse(name, "f32, f64, f16 or bf16", to_string(*value));
  return *this;
}

const Arguments& Arguments::require(bool holds, std::string_view name, std::string_view expected,
                                    double value) const {
  if (!holds) refuse(name, expected, fmt::format("{}", value));
  return *this;
}

void Arguments::refuse(std::string_view name, std::string_view expected, std::string_view got) const {
  throw ArgumentError(fmt::format("{}: {} must be {}, got {}", function_, name, expected, got),
                      std::string(name));
}

}  // namespace optx::detail
