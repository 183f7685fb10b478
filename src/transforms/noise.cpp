#include "optx/transforms/noise.hpp"

#include <cmath>

#include "engine/definition.hpp"
#include "transforms/rules/noise.hpp"

namespace optx {

using namespace detail;

Transformation<AddNoiseState> add_noise(double eta, double gamma, const AddNoiseOptions& options) {
  Arguments("add_noise").non_negative("eta", eta).non_negative("gamma", gamma);
  return Stage<AddNoiseState>("add_noise")
      .effect(Effect::trims)
      .init([=](const TreeView&) { return AddNoiseState{.rng_key = options.key}; })
      .update([=](Updates& updates, AddNoiseState& state) {
        const double deviation = std::sqrt(eta / std::pow(static_cast<double>(++state.count), gamma));
        if (deviation > 0)
          SeededUpdates(updates, state.rng_key, state.count, "add_noise").map(NoiseRule{{}, deviation});
      });
}

}  // namespace optx
