// The optimizer configuration of the TensorFlow Model Garden, in its current and its older form.
#pragma once

#include "config/garden/garden_optimizers.hpp"
#include "optx/transformation.hpp"

namespace optx::detail {

template <class Result>
class Registry;

/// The parts whose absence is an error.
struct GardenNeeds {
  bool rate = true, optimizer = true;
};

struct Garden {
  Schedule rate;  ///< The rate with its warm-up; empty if no rate was needed.
  std::optional<garden::Optimizer> optimizer;
  std::optional<garden::Ema> ema;
  ConfigNode resolved;
};

bool is_garden(const Document& document);

/// Checks everything that is present. One error lists every missing key.
Garden read_garden(const Document& document, GardenNeeds needs);

namespace garden {

/// Puts a warm-up before a rate. The two forms differ at step 0.
using Warmup = std::function<Schedule(const Schedule& rate, bool older_form)>;

const Registry<Schedule>& rates();
const Registry<Warmup>& warmups();

GradientTransformation build(const Optimizer& optimizer, const std::optional<Ema>& ema,
                             const ScalarOrSchedule& rate);

}  // namespace garden
}  // namespace optx::detail
