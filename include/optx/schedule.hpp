#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

namespace optx {

/// A pure function from the number of updates already made to a value.
using Schedule = std::function<double(std::int64_t)>;

/// A number or a schedule: what rates and weight decays take.
class ScalarOrSchedule {
 public:
  ScalarOrSchedule(double value) : constant_(value) {}

  template <class Function>
    requires(!std::same_as<Function, ScalarOrSchedule> &&
             std::is_invocable_r_v<double, const Function&, std::int64_t>)
  ScalarOrSchedule(Function schedule) : schedule_(std::move(schedule)) {}

  double operator()(std::int64_t step) const { return constant_ ? *constant_ : schedule_(step); }

  /// The constant value; none for a schedule.
  std::optional<double> constant() const { return constant_; }

  /// False for an empty Schedule.
  bool has_value() const { return constant_ || schedule_; }

 private:
  std::optional<double> constant_;
  Schedule schedule_;
};

}  // namespace optx
