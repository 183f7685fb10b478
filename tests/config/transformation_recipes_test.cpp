#include <fmt/format.h>

#include "config/reference.hpp"
#include "config/transformation_recipes.hpp"
#include "optx/custom.hpp"
#include "optx/optimizers/adam.hpp"
#include "optx/optimizers/prodigy.hpp"
#include "optx/optimizers/schedule_free.hpp"
#include "optx/optimizers/sgd.hpp"
#include "optx/partition.hpp"
#include "optx/schedules.hpp"
#include "optx/transforms/clipping.hpp"
#include "optx/transforms/scale.hpp"
#include "optx/transforms/weight_decay.hpp"
#include "optx/wrappers/accumulation.hpp"
#include "support/catch.hpp"
#include "support/transformations.hpp"

using namespace optx;

namespace {

Tree trained(const GradientTransformation& tx) {
  Tree params = test::sample_tree(0);
  State state = tx.init(params);
  for (int step = 1; step <= 4; ++step) tx.step(params, test::sample_tree(step), state);
  return params;
}

GradientTransformation built(const std::string& recipe, const std::optional<ScalarOrSchedule>& rate = {}) {
  return build_optimizer(parse_config(recipe), rate);
}

bool same(const GradientTransformation& a, const GradientTransformation& b) {
  return trained(a) == trained(b);
}

struct ShiftOptions {
  double by = 1;
  Mask mask = true;
  OPTX_FIELDS(by, mask)
};

}  // namespace

TEST_CASE("a recipe has the bits of the same composition in C++") {
  const auto from_file = built(R"(
chain:
  - clip_by_global_norm: {max_norm: 1.0}
  - multi_transform:
      param_labels:
        - {match: "^conv/", label: frozen}
        - {label: rest}
      transforms:
        frozen: {set_to_zero: {}}
        rest:
          adamw:
            learning_rate: {cosine_decay_schedule: {init_value: 1e-3, decay_steps: 1000}}
            mask: {min_rank: 2, exclude: [embedding]}
            mu_dtype: bfloat16
)");
  const auto rest =
      adamw(cosine_decay_schedule(1e-3, 1000),
            {.mu_dtype = DType::bf16, .mask = select({.exclude = {"embedding"}, .min_rank = 2})});
  CHECK(same(from_file,
             chain(clip_by_global_norm(1),
                   multi_transform({{"frozen", set_to_zero()}, {"rest", rest}},
                                   PerLeaf<Label>::patterns({{"^conv/", "frozen"}, {"", "rest"}})))));
}

TEST_CASE("positional defaults are those of C++") {
  CHECK(same(built("add_decayed_weights"), add_decayed_weights()));
  CHECK(same(built("apply_every"), apply_every()));
  CHECK(same(built("prodigy"), prodigy()));
  CHECK(same(built("schedule_free_adamw"), schedule_free_adamw()));
  CHECK(same(built("schedule_free_sgd"), schedule_free_sgd()));
  CHECK(build_learning_rate(parse_config("schedule_free_adamw: {}"))(0) == 0.0025);
}

TEST_CASE("null turns an optional argument off, and a resolved recipe says so") {
  const auto resolved = [](const char* text) { return parse_config(text).resolved().to_yaml(); };
  test::check_mentions(resolved("lbfgs: {linesearch: null}"), {"linesearch: null"});
  CHECK(resolved("lbfgs: {}").find("linesearch") == std::string::npos);
  test::check_mentions(resolved("adafactor: {clipping_threshold: null}"), {"clipping_threshold: null"});
  test::check_mentions(resolved("adafactor: {}"), {"clipping_threshold: 1.0", "dtype_momentum: f32"});
}

TEST_CASE("a recipe may use optax's own name for an argument") {
  const auto resolved = [](const std::string& text) { return parse_config(text).resolved().to_yaml(); };
  const std::string groups = "{transforms: {a: identity}, param_labels: a";
  const std::string cases[][3] = {
      {"multi_steps: {every_k_schedule: 2", "opt: identity, should_skip_update_fn: null", "inner: identity"},
      {"lookahead: {sync_period: 2, slow_step_size: 0.5", "fast_optimizer: identity", "inner: identity"},
      {"schedule_free: {learning_rate: 1", "base_optimizer: identity", "inner: identity"},
      {"selective_transform: {freeze_mask: {}", "optimizer: identity", "inner: identity"},
      {"masked: {inner: identity, mask: {}", "mask_compatible_extra_args: false", ""},
      {"partition: " + groups, "mask_compatible_extra_args: false", ""},
      {"multi_transform: " + groups, "mask_compatible_extra_args: false", ""},
      {"scale_by_zoom_linesearch: {max_linesearch_steps: 2", "verbose: false", ""},
      {"scale_by_backtracking_linesearch: {max_backtracking_steps: 2", "verbose: false", ""},
      {"noisy_sgd: {learning_rate: 1", "key: null, seed: 7", "key: 7"},
      {"add_noise: {eta: 1, gamma: 1", "seed: 7", "key: 7"},
      {"add_noise: {eta: 1, gamma: 1", "key: null, seed: null", ""}};
  for (const auto& [start, theirs, ours] : cases) {
    CAPTURE(start);
    CHECK(resolved(fmt::format("{}, {}}}", start, theirs)) == resolved(fmt::format("{}, {}}}", start, ours)));
  }
  CHECK(
      same(built("chain: [{multi_steps: {opt: sgd, every_k_schedule: 2}}]", 0.5), multi_steps(sgd(0.5), 2)));
  CHECK_REFUSED(built("noisy_sgd:\n  key: 1\n  seed: 2"), ":3: noisy_sgd.seed", "repeats 'key'");
  CHECK_REFUSED(built("scale_by_zoom_linesearch: {verbose: true}"), "verbose", "false or null");
  CHECK_REFUSED(built("masked: {opt: identity, mask: {}}"), "unknown key 'opt'");
}

TEST_CASE("a single axis needs no list") {
  const auto resolved = [](const char* text) { return parse_config(text).resolved().to_yaml(); };
  test::check_mentions(resolved("adaptive_grad_clip: {clipping: 1, axis: -1}"), {"axis: [-1]"});
  test::check_mentions(resolved("scale_by_muon: {weight_dimension_numbers: {reduction_axis: 2}}"),
                       {"reduction_axis: [2]", "output_axis: [1]"});
  CHECK_REFUSED(resolved("piecewise_constant: {boundaries: 1, values: [1, 2]}"), "expected a list");
}

TEST_CASE("a caller's rate fills or replaces that of a recipe") {
  const Schedule rate = linear_schedule(0.1, 0, 9);
  CHECK(same(built("adam: {b1: 0.5}", rate), adam(rate, {.b1 = 0.5})));
  CHECK(same(built("adam: {learning_rate: 5}", rate), adam(rate)));
  CHECK(same(built("prodigy", 0.5), prodigy(0.5)));
  CHECK(same(built("chain: [{sgd: {learning_rate: 2}}, scale_by_learning_rate]", rate),
             chain(sgd(2), sgd(rate))));
  CHECK_REFUSED(built("chain: [{sgd: {learning_rate: 2}}, {sgd: {learning_rate: 3}}]", 1),
                "one learning rate");
  CHECK_REFUSED(built("identity", 1), "no function of this recipe takes");
  CHECK_REFUSED(built("rprop", rate), "rprop", "a schedule was passed");
  CHECK_REFUSED(built("adam", -1), "build_optimizer", "learning_rate");
}

TEST_CASE("mistakes in a recipe are named with their line") {
  CHECK_REFUSED(built("chain:\n- identity\n- adamm: {}"), ":3: chain.1.adamm", "did you mean 'adam'");
  CHECK_REFUSED(built("adam:\n  learning_rate: 1\n  beta1: 0.5"), ":3: adam.beta1", "did you mean 'b1'");
  CHECK_REFUSED(built("adam:\n  learning_rate: 1\n  b1: 1.5"), ":3: adam.b1", "1.5");
  CHECK_REFUSED(built("adam: {learning_rate: 1, mu_dtype: bflot16}"), "adam.mu_dtype",
                "did you mean 'bfloat16'");
  CHECK_REFUSED(built("masked: {}"), "missing masked.inner, masked.mask");
  CHECK_REFUSED(built("chain: {identity: {}}"), "expected a list");
  CHECK_REFUSED(built("freeze:\n  mask:\n    include:\n    - a\n    - '('"), ":5: freeze.mask.include.1");
  CHECK_REFUSED(built("freeze: {mask: {min_rank: -1}}"), "freeze.mask.min_rank");
  CHECK_REFUSED(built("freeze: {mask: [kernel]}"), "expected a mask");
  CHECK_REFUSED(built("named_chain: [{a: identity}, {a: identity}]"), "named_chain", "'a'");
  CHECK_REFUSED(built("partition: {transforms: {a: identity}, param_labels: [{lable: a}]}"), "'label'");
  CHECK_REFUSED(built("partition: {transforms: {a: identity}, param_labels: [{match: '[', label: a}]}"),
                "param_labels.0.match", "regular expression");
  CHECK_REFUSED(built("lbfgs: {memory_size: 1e12}"), "lbfgs.memory_size", "at most");
  CHECK_REFUSED(built("prodigy: {betas: [0.9]}"), "prodigy.betas", "2 numbers");
  CHECK_REFUSED(built("constant_schedule: {value: 1}"), "got that of a schedule");
  CHECK_REFUSED(build_learning_rate(parse_config("identity")), "has none");
}

TEST_CASE("users register element rules and functions of whole trees") {
  register_transformation("shift", [](const RecipeArguments& arguments) {
    const auto options = arguments.options<ShiftOptions>();
    return masked(stateless_with_tree_map([by = options.by](auto update) { return update + by; }),
                  options.mask);
  });
  register_transformation("then_scale", [](const RecipeArguments& arguments) {
    const auto inner = arguments.get<GradientTransformation>("inner");
    const auto rate = arguments.get<double>("learning_rate");
    return chain(inner, stateless([=](const Tree& updates, const auto&) { return scale(updates, rate); }));
  });
  const Config config =
      parse_config("then_scale: {inner: {shift: {mask: {include: [a]}}}, learning_rate: 2}");
  const Tree ones{{"a", 1.0}, {"b", 1.0}};
  const auto first_update = [&](const GradientTransformation& tx) {
    return tx.update(ones, tx.init(ones)).first;
  };
  CHECK(first_update(build_optimizer(config.resolved())) == Tree{{"a", 4.0}, {"b", 2.0}});
  CHECK(first_update(build_optimizer(config, 3)) == Tree{{"a", 6.0}, {"b", 3.0}});
  test::check_mentions(config.resolved().to_yaml(), {"by: 1.0"});
  CHECK_REFUSED(built("shift: {bye: 2}"), "did you mean 'by'");
  CHECK_REFUSED(register_transformation("shift", [](const RecipeArguments&) { return identity(); }),
                "in use");
}

TEST_CASE("a user's recipe replaces a built-in one, once") {
  detail::Registry<GradientTransformation> registry("transformation", detail::wrapper_recipes());
  const auto users = [](const RecipeArguments&) -> GradientTransformation { return identity(); };
  registry.add("master_weights", users);
  CHECK_FALSE(registry.find("master_weights")->is_built_in);
  CHECK_REFUSED(registry.add("master_weights", users), "in use");
}

TEST_CASE("the recipes that optx ships lower a loss") {
  std::size_t files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(OPTX_SOURCE_DIR "/recipes")) {
    CAPTURE(entry.path());
    const GradientTransformation tx = build_optimizer(load_config(entry.path()));
    Tree params = test::sample_tree(0);
    State state = tx.init(params);
    for (int step = 0; step < 20; ++step) tx.step(params, Tree(params), state);
    CHECK(norm(params) < norm(test::sample_tree(0)));
    ++files;
  }
  CHECK(files > 0);
}
