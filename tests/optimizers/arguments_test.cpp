#include <cmath>

#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/adam_variants.hpp"
#include "optx/optimizers/factored.hpp"
#include "optx/optimizers/layerwise.hpp"
#include "optx/optimizers/lbfgs.hpp"
#include "optx/optimizers/muon.hpp"
#include "optx/optimizers/prodigy.hpp"
#include "optx/optimizers/rms.hpp"
#include "optx/optimizers/schedule_free.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/optimizers/sign.hpp"
#include "optx/transforms/factored.hpp"
#include "optx/transforms/lbfgs.hpp"
#include "optx/transforms/normalize.hpp"
#include "optx/transforms/plateau.hpp"
#include "optx/transforms/step_size.hpp"
#include "support/catch.hpp"
#include "support/values.hpp"

namespace optx::test {
namespace {

TEST_CASE("every optimizer refuses a bad argument under the name that the user gave") {
  CHECK_REFUSED(adabelief(1, {.b2 = 1}), "adabelief: b2");
  CHECK_REFUSED(adadelta(1.0, {.rho = 2}), "adadelta: rho");
  CHECK_REFUSED(adafactor(1.0, {.clipping_threshold = -1}), "adafactor: clipping_threshold");
  CHECK_REFUSED(adafactor(1.0, {.momentum = 2}), "adafactor: momentum");
  CHECK_REFUSED(adafactor(1.0, {.dtype_momentum = DType::i8}), "adafactor: dtype_momentum");
  CHECK_REFUSED(adafactor(1.0, {.weight_decay_rate = -1.0}), "adafactor: weight_decay_rate");
  CHECK_REFUSED(adafactor(1.0, {.eps = NAN}), "adafactor: eps must");
  CHECK_REFUSED(adagrad(1, {.initial_accumulator_value = -1}), "adagrad: initial_accumulator_value");
  CHECK_REFUSED(adamax(1, {.b1 = 1}), "adamax: b1");
  CHECK_REFUSED(adamaxw(1, {.weight_decay = NAN}), "adamaxw: weight_decay");
  CHECK_REFUSED(adan(1, {.b3 = 1}), "adan: b3");
  CHECK_REFUSED(ademamix(1, {.b3 = 1.5}), "ademamix: b3");
  CHECK_REFUSED(ademamix(1, {.alpha = Schedule()}), "ademamix: alpha");
  CHECK_REFUSED(adopt(1, {.eps = 0}), "adopt: eps");
  CHECK_REFUSED(amsgrad(1, {.mu_dtype = DType::u8}), "amsgrad: mu_dtype");
  CHECK_REFUSED(fromage(-1), "fromage: learning_rate");
  CHECK_REFUSED(lars(1, {.momentum = -1}), "lars: momentum");
  CHECK_REFUSED(lbfgs(1.0, {.memory_size = 0}), "lbfgs: memory_size");
  CHECK_REFUSED(lbfgs(1.0, {.linesearch = GradientTransformation()}), "lbfgs: linesearch");
  CHECK_REFUSED(lion(INFINITY), "lion: learning_rate");
  CHECK_REFUSED(muon(1, {.ns_coeffs = "fast"}), "muon: ns_coeffs", "'dion'", "'fast'");
  CHECK_REFUSED(muon(1, {.ns_coeffs = "dion", .ns_steps = 4}), "muon: ns_coeffs", "4", "5");
  CHECK_REFUSED(muon(1, {.ns_coeffs = {1, NAN, 1}}), "muon: ns_coeffs");
  CHECK_REFUSED(muon(1, {.preconditioning = "qr"}), "muon: preconditioning");
  CHECK_REFUSED(muon(1, {.adam_b2 = 1}), "muon: adam_b2");
  CHECK_REFUSED(muon(1, {.adam_learning_rate = -1.0}), "muon: adam_learning_rate");
  CHECK_REFUSED(noisy_sgd(1, {.eta = -1}), "noisy_sgd: eta");
  CHECK_REFUSED(novograd(1, {.b2 = 2}), "novograd: b2");
  CHECK_REFUSED(optimistic_adam_v2(1, {.beta = NAN}), "optimistic_adam_v2: beta");
  CHECK_REFUSED(polyak_sgd({.scaling = -1}), "polyak_sgd: scaling");
  CHECK_REFUSED(polyak_sgd({.variant = "SPS"}), "polyak_sgd: variant", "'sps+'");
  CHECK_REFUSED(prodigy(1, {.betas = {0.9, 1}}), "prodigy: betas");
  CHECK_REFUSED(prodigy(1, {.estim_lr0 = 0}), "prodigy: estim_lr0");
  CHECK_REFUSED(radam(1, {.threshold = 3}), "radam: threshold");
  CHECK_REFUSED(rmsprop(1, {.decay = 1, .bias_correction = true}), "rmsprop: decay");
  CHECK_REFUSED(rmsprop(1, {.momentum = 2}), "rmsprop: momentum");
  CHECK_REFUSED(rprop(1, {.min_step_size = 2, .max_step_size = 1}), "rprop: max_step_size");
  CHECK_REFUSED(schedule_free_adamw(1, {.b2 = 1}), "schedule_free_adamw: b2");
  CHECK_REFUSED(schedule_free_sgd(1, {.b1 = 0}), "schedule_free_sgd: b1");
  CHECK_REFUSED(schedule_free_sgd([](std::int64_t) { return 1.0; }, {.warmup_steps = 2}), "warmup_steps");
  CHECK_REFUSED(signum(1, {.beta = 2}), "signum: beta");
  CHECK_REFUSED(sm3(1, {.momentum = 2}), "sm3: momentum");
  CHECK_REFUSED(yogi(1, {.eps = -1}), "yogi: eps");
}

TEST_CASE("stages refuse bad arguments") {
  CHECK_REFUSED(normalize_by_update_norm({.scale_factor = NAN}), "scale_factor");
  CHECK_REFUSED(reduce_on_plateau({.factor = 1}), "reduce_on_plateau: factor");
  CHECK_REFUSED(reduce_on_plateau({.rtol = 0}), "rtol", "atol");
  CHECK_REFUSED(reduce_on_plateau({.accumulation_size = 0}), "accumulation_size");
  CHECK_REFUSED(scale_by_backtracking_linesearch(5, {.decrease_factor = 1}), "decrease_factor");
  CHECK_REFUSED(scale_by_distance_over_gradients({.reps_rel = -1}), "reps_rel");
  CHECK_REFUSED(scale_by_lion({.mode = "soft"}), "mode", "'smooth'");
  CHECK_REFUSED(scale_by_zoom_linesearch(0), "max_linesearch_steps");
  CHECK_REFUSED(scale_by_zoom_linesearch(5, {.initial_guess_strategy = ""}), "initial_guess_strategy");
}

/// The refusal of the second step, which must leave the parameters and the state as they were.
std::string second_step_refusal(const GradientTransformation& tx, double second_value = 1) {
  Tree params = vec({1, 2});
  State state = tx.init(params);
  tx.step(params, vec({1, 1}), state, {{"value", 1}});
  const Tree params_before = params;
  const State state_before = state;
  std::string message = error_of([&] { tx.step(params, vec({1, 1}), state, {{"value", second_value}}); });
  CHECK(params == params_before);
  CHECK(state == state_before);
  return message;
}

TEST_CASE("a bad value of a schedule or an extra argument never reaches the state") {
  const auto turning = [](double bad) { return [=](std::int64_t step) { return step < 1 ? 0.5 : bad; }; };
  check_mentions(second_step_refusal(ademamix(1, {.b3 = turning(1.5)})), {"b3", "[0, 1]", "1.5"});
  check_mentions(second_step_refusal(ademamix(1, {.alpha = turning(NAN)})), {"alpha"});
  check_mentions(second_step_refusal(adopt(1, {.clip_value_fn = turning(-1)})), {"clip_value_fn"});
  check_mentions(second_step_refusal(fromage(turning(INFINITY))), {"learning_rate"});
  check_mentions(second_step_refusal(novograd(1, {.weight_decay = turning(NAN)})), {"weight_decay"});
  check_mentions(second_step_refusal(prodigy(turning(NAN))), {"learning_rate"});
  check_mentions(second_step_refusal(schedule_free(sgd(1), turning(NAN))), {"learning_rate"});
  check_mentions(second_step_refusal(polyak_sgd(), NAN), {"'value'", "nan"});
  const auto decay = [](std::int64_t step, double) { return 2.0 * static_cast<double>(step); };
  check_mentions(second_step_refusal(scale_by_factored_rms({.decay_rate_fn = decay})), {"decay_rate_fn"});
}

TEST_CASE("a leaf of a rank that a stage cannot handle is refused at init") {
  const Tree params{{"w", uniform({2, 3, 4}, 1)}};
  const auto with = [&](const MuonDimensionNumbers& numbers) {
    return muon(1, {.muon_weight_dimension_numbers = numbers}).init(params);
  };
  CHECK_REFUSED(scale_by_muon().init(params), "'w'", "rank 2", "[2, 3, 4]");
  CHECK_REFUSED(scale_by_shape().init(vec({1})), "rank 2");
  CHECK_REFUSED(with({{0}, {3}}), "'w'", "got 3");
  CHECK_REFUSED(with({{0, 2}, {-1}}), "'w'", "different axes");
  CHECK_REFUSED(with({{}, {1}}), "'w'", "at least one");
  CHECK_REFUSED(scale_by_lbfgs().init(uniform({1, 1, 1, 1, 1, 1, 1, 1}, 1)), "scale_by_lbfgs", "rank");
}

TEST_CASE("state of a shape of its own is checked against the parameters") {
  const auto refusal = [](const GradientTransformation& tx, const GradientTransformation& maker,
                          const Shape& shape) {
    Tree params = uniform({4, 5}, 1);
    State state = maker.init(uniform(shape, 1));
    return error_of([&] { tx.step(params, uniform({4, 5}, 2), state); });
  };
  const auto factored = scale_by_factored_rms({.min_dim_size_to_factor = 2});
  check_mentions(refusal(factored, factored, {4, 6}), {"v_col", "[5]", "[6]"});
  check_mentions(refusal(factored, scale_by_factored_rms(), {4, 5}), {"v_row"});
  check_mentions(refusal(scale_by_sm3(), scale_by_sm3(), {4, 6}), {"expected"});
  check_mentions(refusal(scale_by_lbfgs(), scale_by_lbfgs({.memory_size = 3}), {4, 5}), {"weights_memory"});
}

}  // namespace
}  // namespace optx::test
