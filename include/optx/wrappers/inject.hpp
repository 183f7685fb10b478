#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "optx/schedule.hpp"
#include "optx/transformation.hpp"

namespace optx {

/// Numbers by name. Asking for one that it lacks is an error, so that a mistyped name cannot pass unseen.
class Hyperparams : public std::map<std::string, double, std::less<>> {
 public:
  double& operator[](std::string_view name) { return at(name); }
  const double& operator[](std::string_view name) const { return at(name); }
  double& at(std::string_view name);
  const double& at(std::string_view name) const;
};

template <>
inline constexpr bool detail::kIsState<Hyperparams> = true;

/// A named number, or a schedule for it.
struct Hyperparam {
  std::string name;
  ScalarOrSchedule value;
};

struct InjectHyperparamsState {
  std::int64_t count = 0;
  /// The values last used. Change a constant one here and the next step uses it; a scheduled one is
  /// overwritten.
  Hyperparams hyperparams{};
  State inner_state{};
  StateLedger ledger{};
  OPTX_STATE(InjectHyperparamsState, holds::schedule_step(count), holds::hyperparameters(hyperparams),
             inner_state)
};

/// Puts a transformation's numbers into its state, where they can be scheduled, read and changed. Each step
/// calls `factory` again, so it allocates; all its results must have states of one layout.
///
///     inject_hyperparams([](const Hyperparams& h) { return adam(h["learning_rate"], {.b1 = h["b1"]}); },
///                        {{"learning_rate", rate}, {"b1", 0.9}})
Transformation<InjectHyperparamsState> inject_hyperparams(
    const std::function<GradientTransformation(const Hyperparams&)>& factory,
    const std::vector<Hyperparam>& hyperparams);

}  // namespace optx
