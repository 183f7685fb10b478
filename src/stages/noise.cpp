#include "optx/transforms/noise.hpp"

#include <algorithm>
#include <cmath>

#include "compose/definition.hpp"
#include "stages/rules.hpp"

namespace optx {

using namespace detail;

Transformation<AddNoiseState> add_noise(double eta, double gamma, const AddNoiseOptions& options) {
  Arguments("add_noise").non_negative("eta", eta).non_negative("gamma", gamma);
  return Builder<AddNoiseState>("add_noise")
      .effect(Effect::trims)
      .init([=](const TreeView&) { return AddNoiseState{.rng_key = options.key}; })
      // Every stage is checked on every call, so its place in this list does not depend on which ones run.
      .check([](Updates& updates, AddNoiseState& state) {
        std::vector<const std::int64_t*>& keys = scope_of(updates).plan.noise_keys;
        if (std::ranges::count(keys, &state.rng_key) == 0) keys.push_back(&state.rng_key);
      })
      .update([=](Updates& updates, AddNoiseState& state) {
        const double deviation = std::sqrt(eta / std::pow(static_cast<double>(++state.count), gamma));
        const Plan& plan = scope_of(updates).plan;
        const auto twins =
            std::count_if(plan.noise_keys.begin(), std::ranges::find(plan.noise_keys, &state.rng_key),
                          [&](const std::int64_t* key) { return *key == state.rng_key; });
        if (deviation > 0)
          map_rule(
              SeededUpdates(updates, distinct_key(state.rng_key, plan.rank, twins), state.count, "add_noise"),
              NoiseRule{.deviation = deviation});
      });
}

}  // namespace optx
