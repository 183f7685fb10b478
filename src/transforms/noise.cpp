#include "optx/transforms/noise.hpp"

#include <cmath>

#include "engine/record/definition.hpp"
#include "transforms/noise_rules.hpp"

namespace optx {

using namespace detail;

Transformation<AddNoiseState> add_noise(double eta, double gamma, const AddNoiseOptions& options) {
  Arguments("add_noise").non_negative("eta", eta).non_negative("gamma", gamma);
  return Builder<AddNoiseState>("add_noise")
      .effect(Effect::trims)
      .init([=](const TreeView&) { return AddNoiseState{.rng_key = options.key}; })
      .update([=](Updates& updates, AddNoiseState& state) {
        const double deviation = std::sqrt(eta / std::pow(static_cast<double>(++state.count), gamma));
        if (deviation > 0)
          map_rule(SeededUpdates(updates, state.rng_key, state.count, "add_noise"),
                   NoiseRule{.deviation = deviation});
      });
}

}  // namespace optx
