#include "optx/wrappers/mechanize.hpp"

#include <cmath>
#include <numeric>

#include "compose/common.hpp"
#include "compose/own_steps.hpp"
#include "support/fail.hpp"
#include "wrappers/rules.hpp"

namespace optx {

using namespace detail;

namespace {

double total_scale(const MechanicState& state) {
  const std::span<const double> scales = state.s.values<double>();
  return std::accumulate(scales.begin(), scales.end(), 0.0);
}

/// h, which leaves the updates as they are.
double feedback(Updates& updates, const MechanicState& state, const MechanizeOptions& options) {
  const Column starts = bind_mirror(scope_of(updates), state.x0);
  InnerUpdates present(updates, std::not_fn(&Leaf::is_absent));
  const Column gradients = keep_updates(present);
  const Sums squares = tree_sums(present, {squares_of(the_update), squares_of(parameters)});
  const double scale = total_scale(state);
  const auto decay = static_cast<double>(options.weight_decay * scale * wide::sqrt(squares[0]) /
                                         (wide::sqrt(squares[1]) + options.eps));
  WideFloat total = 0;
  with_temporary_groups(scope_of(present), Form::zero, [&] {
    map_rule(present, MechanicTermsRule{.decay = decay}, gradients, parameters, starts);
    total = sums_in_place_of_update(present, {values_of(the_update)})[0];
  });
  return static_cast<double>(total / (scale + options.eps));
}

void tune(MechanicState& state, double h, const MechanizeOptions& options) {
  for (std::size_t i = 0; i < state.s.size(); ++i) {
    const double beta = 1 - std::pow(0.1, i + 1);
    double& r = state.r.values<double>()[i];
    double& m = state.m.values<double>()[i];
    double& v = state.v.values<double>()[i];
    double& s = state.s.values<double>()[i];
    r = beta * r + s * std::min(std::max(h, -m), m);
    m = std::max(beta * m, std::abs(h) + options.eps);
    v = beta * beta * v + h * h;
    s = (m * options.s_init / static_cast<double>(options.num_betas) + std::max(r, 0.0)) /
        (std::sqrt(v) + options.eps);
  }
}

}  // namespace

Transformation<MechanicState> mechanize(const GradientTransformation& base_optimizer,
                                        const MechanizeOptions& options) {
  Arguments("mechanize")
      .non_negative("weight_decay", options.weight_decay)
      .positive("eps", options.eps)
      .positive("s_init", options.s_init)
      .require(options.num_betas >= 1 && options.num_betas <= 15, "num_betas", "from 1 to 15",
               static_cast<double>(options.num_betas));
  if (definition_of(base_optimizer) && definition_of(base_optimizer)->contents().has_rounds)
    Arguments("mechanize")
        .refuse("base_optimizer", "one that steps on each call", "sam, which goes around mechanize");
  const Shape tuners{static_cast<std::size_t>(options.num_betas)};
  return Builder<MechanicState>("mechanize")
      .wraps(base_optimizer, &MechanicState::base_optimizer_state, "base_optimizer")
      .needs_params()
      .mixes_rows()
      .follows_loads(&MechanicState::x0)
      .init([=](const TreeView& params) {
        const Tensor zeros = Tensor::zeros(DType::f64, tuners);
        return MechanicState{definition_of(base_optimizer)->init(params),
                             0,
                             zeros,
                             zeros,
                             zeros,
                             Tensor::full(DType::f64, tuners, options.s_init),
                             state_copy(params)};
      })
      .check([=](Updates& updates, MechanicState& state) {
        for (const Tensor* each : {&state.r, &state.m, &state.v, &state.s}) {
          if (each->dtype() != DType::f64 || each->shape() != tuners)
            fail(scope_of(updates).where(), "expected the state's tuners as f64{}, got {}{}",
                 to_string(tuners), to_string(each->dtype()), to_string(each->shape()));
        }
      })
      .update([=](Updates& updates, MechanicState& state) {
        OwnSteps::take(updates, state.ledger, ++state.count).start_from_params(state.x0);
        const double before = total_scale(state) + options.eps;
        tune(state, feedback(updates, state, options), options);
        const double after = total_scale(state);
        run_then_alter(base_optimizer, updates, state.base_optimizer_state, [&] {
          map_rule(updates, AnchorRule{.scale = after, .share = 1 - after / before}, parameters, state.x0);
        });
      });
}

}  // namespace optx
