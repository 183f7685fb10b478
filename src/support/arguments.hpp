#pragma once

#include <cstdint>
#include <string_view>

#include "optx/dtype.hpp"
#include "optx/schedule.hpp"

namespace optx::detail {

/// Checks a factory's arguments, one line a constraint. Each check refuses NaN and throws ArgumentError.
///
///     Arguments("scale_by_adam").decay("b1", b1).non_negative("eps", eps);
class Arguments {
 public:
  explicit Arguments(std::string_view function) : function_(function) {}

  const Arguments& finite(std::string_view name, double value) const;
  const Arguments& non_negative(std::string_view name, double value) const;
  const Arguments& positive(std::string_view name, double value) const;
  /// Requires a value in [0, 1].
  const Arguments& fraction(std::string_view name, double value) const;
  /// Requires a value in [0, 1), as a bias correction needs.
  const Arguments& decay(std::string_view name, double value) const;
  /// At least 0; infinity means no limit.
  const Arguments& limit(std::string_view name, double value) const;
  const Arguments& at_least(std::string_view name, std::int64_t value, std::int64_t minimum) const;
  /// A finite number, or a schedule that can be called.
  const Arguments& schedule(std::string_view name, const ScalarOrSchedule& value) const;
  /// None, or a dtype that can be stepped.
  const Arguments& float_dtype(std::string_view name, std::optional<DType> value) const;
  /// Any other constraint: "`name` must be `expected`, got `value`".
  const Arguments& require(bool holds, std::string_view name, std::string_view expected, double value) const;

  [[noreturn]] void refuse(std::string_view name, std::string_view expected, std::string_view got) const;

 private:
  std::string_view function_;
};

}  // namespace optx::detail
