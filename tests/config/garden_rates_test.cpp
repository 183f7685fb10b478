#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "config/garden/garden.hpp"
#include "config/reference.hpp"
#include "support/catch.hpp"
#include "support/transformations.hpp"

using namespace optx;
namespace garden = detail::garden;

namespace {

void expect(const std::string& text, const std::map<std::int64_t, double>& rates) {
  const Config config = parse_config(text);
  for (const Config& form : {config, parse_config(config.resolved().to_yaml())}) {
    for (const auto& [step, rate] : rates) {
      CAPTURE(form.to_yaml(), step);
      CHECK(std::abs(build_learning_rate(form)(step) - rate) <= 5e-8);
    }
  }
}

std::string rate(const std::string& type, const std::string& fields) {
  return "learning_rate: {type: " + type + ", " + type + ": {" + fields + "}}\n";
}

garden::Optimizer optimizer(const std::string& block) {
  const Config config = parse_config("optimizer: {" + block + "}");
  return detail::read_garden(document_of(config), {.rate = false}).optimizer.value_or(garden::Optimizer());
}

const std::string older = "optimizer: {type: sgd, sgd: {learning_rate: 0.1, momentum: 0.9}}\n";
const std::string current = "optimizer: {type: sgd}\n";
const std::string cosine = "initial_learning_rate: 0.1, decay_steps: 1000";

}  // namespace

TEST_CASE("the older form gives the worked rates") {
  const std::string stepwise = rate("stepwise", "boundaries: [10000, 20000], values: [0.1, 0.01, 0.001]");
  const std::string linear =
      "warmup: {type: linear, linear: {warmup_steps: 500, warmup_learning_rate: 0.01}}";
  const std::string square = "warmup: {type: polynomial, polynomial: {warmup_steps: 500, power: 2}}";
  expect(current, {{0, 0.01}});
  for (const std::string type : {"rmsprop", "adam", "adamw", "lamb"})
    expect("optimizer: {type: " + type + "}", {{0, 0.001}});
  expect(older + stepwise,
         {{0, 0.1}, {5000, 0.1}, {10000, 0.1}, {10001, 0.01}, {20000, 0.01}, {20001, 0.001}});
  expect(older + stepwise + linear,
         {{0, 0.01}, {250, 0.055}, {500, 0.1}, {10000, 0.1}, {10001, 0.01}, {20001, 0.001}});
  expect(older + rate("exponential", cosine + ", decay_rate: 0.96, staircase: true"),
         {{0, 0.1}, {999, 0.1}, {1000, 0.096}, {1999, 0.096}, {2000, 0.09216}});
  expect(older + rate("polynomial", cosine + ", end_learning_rate: 0.001"),
         {{0, 0.1}, {500, 0.0505}, {1000, 0.001}});
  expect(older + rate("cosine", cosine),
         {{0, 0.1}, {250, 0.08535534}, {500, 0.05}, {750, 0.01464466}, {1000, 0}});
  expect(older + linear, {{0, 0.01}, {250, 0.055}, {500, 0.1}, {20000, 0.1}});
  expect(older + stepwise + square, {{0, 0}, {250, 0.025}, {500, 0.1}, {10001, 0.01}, {20001, 0.001}});
  expect(current + stepwise + square, {{0, 4e-7}, {250, 0.025}});
}

TEST_CASE("the current form gives the worked rates") {
  const std::string warmup = "warmup: {type: linear, linear: {warmup_steps: 250}}";
  const std::string shifted = cosine + ", offset: 250", one = "initial_learning_rate: 1";
  expect(current + rate("cosine", cosine) + warmup,
         {{0, 0}, {125, 0.04267767}, {250, 0.08535534}, {500, 0.05}});
  expect(current + rate("cosine", shifted) + warmup, {{125, 0.05}, {250, 0.1}, {750, 0.05}, {1250, 0}});
  expect(current + rate("cosine", shifted), {{0, 0.08535534}});
  expect(current + rate("polynomial", shifted + ", end_learning_rate: 0"), {{0, 0.125}});
  expect(current + rate("exponential", shifted + ", decay_rate: 0.5, staircase: true"), {{0, 0.2}});
  expect(current + rate("power", one), {{0, 1}, {1, 1}, {4, 0.5}, {100, 0.1}});
  expect(
      current + rate("power_linear", one + ", total_decay_steps: 100, power: -1, linear_decay_fraction: 0.5"),
      {{0, 1}, {1, 1}, {40, 0.025}, {60, 0.01333333}, {100, 0}, {120, 0}});
  expect(current + rate("power_with_offset", one + ", power: -1, offset: 10, pre_offset_learning_rate: 0.4"),
         {{0, 0.4}, {10, 0.4}, {11, 0.4}, {12, 0.4}, {13, 0.33333333}, {20, 0.1}});
  expect(current + rate("step_cosine_with_offset", "boundaries: [0, 100, 300], values: [0.1, 0.04, 0.01]"),
         {{0, 0.1}, {50, 0.07}, {100, 0.04}, {200, 0.025}, {299, 0.01000185}, {300, 0.01}});
}

TEST_CASE("rates follow those recorded from the Model Garden") {
  const detail::ConfigNode file = test::read_reference("garden_steps.json");
  for (const detail::ConfigNode& item : file.find("cases")->children()) {
    const Config config = test::config_of(item.find("config")), resolved = config.resolved();
    CAPTURE(config.to_yaml());
    CHECK(parse_config(resolved.to_json()).resolved().to_yaml() == resolved.to_yaml());
    std::int64_t step = 0;
    for (const double want : test::numbers(item.find("learning_rates"))) {
      CHECK(build_learning_rate(config)(step++) == Approx(want).epsilon(1e-5).margin(1e-8));
    }
  }
}

TEST_CASE("a partial experiment names every missing key, or takes them from a base") {
  const Config partial = parse_config(
      "task: {a: 1, a: 2}\ntrainer:\n  optimizer_config:\n    learning_rate: {cosine: {decay_steps: 4}}\n"
      "    warmup: {linear: {name: linear}}");
  CHECK_REFUSED(build_learning_rate(partial), "trainer.optimizer_config.optimizer.type",
                "learning_rate.cosine.initial_learning_rate", "warmup.linear.warmup_steps");
  const Config whole = partial.over(parse_config(current + rate("cosine", cosine)))
                           .with("trainer.optimizer_config.warmup.linear.warmup_steps=2");
  CHECK(build_learning_rate(whole)(1) == Approx(0.025));
  CHECK(build_learning_rate(whole.with("warmup.type=null"))(0) == 0.1);
  CHECK_REFUSED(parse_config("task: {}").resolved(), "optimizer.type", "learning_rate.type");
  CHECK_REFUSED(parse_config("optimizer: {type: lars}").resolved(), "missing learning_rate.type");
  CHECK_REFUSED(whole.with("warmup.polynomial={}").resolved(), "warmup.type");
  CHECK_REFUSED(whole.with("ema.average_decay=2").resolved(), "ema.average_decay");
}

TEST_CASE("optimizer blocks are checked and settled") {
  CHECK(std::get<garden::Adam>(optimizer("adam: {epsilon: 0}").rule).epsilon == 1e-7);
  CHECK(std::get<garden::AdamW>(optimizer("adamw: {include_in_weight_decay: a|b}").rule)
            .include_in_weight_decay.list == std::vector<std::string>{"a|b"});
  const garden::Clips clips = optimizer("adamw_experimental: {clipvalue: 2}").clips;
  CHECK((clips.global_clipnorm == 1.0 && !clips.clipvalue));
  CHECK_REFUSED(optimizer("type: Adam"), "did you mean 'adam'");
  CHECK_REFUSED(optimizer("type: slide"), "'slide' is not supported");
  CHECK_REFUSED(optimizer("adam: {beta1: 0.5}"), "optimizer.adam.beta1", "did you mean 'beta_1'");
  CHECK_REFUSED(optimizer("sgd: {momentum: 2}"), "optimizer.sgd.momentum");
  CHECK_REFUSED(optimizer("sgd: {clipvalue: -1}"), "optimizer.sgd.clipvalue");
  CHECK_REFUSED(optimizer("sgd: {clipnorm: 1, global_clipnorm: 1}"), "both");
  CHECK_REFUSED(optimizer("lamb: {exclude_from_weight_decay: " + std::string(5000, 'a') + "}"), "at most");
}

TEST_CASE("a negative rate in a Model Garden config is refused at its key") {
  const std::pair<const char*, const char*> cases[] = {
      {"optimizer: {sgd: {learning_rate: -1}}", "sgd.learning_rate"},
      {"learning_rate: {constant: {learning_rate: -1}}", "constant.learning_rate"},
      {"learning_rate: {stepwise: {boundaries: [1], values: [1, -1]}}", "stepwise.values"},
      {"learning_rate: {power: {initial_learning_rate: -1}}", "power.initial_learning_rate"},
      {"learning_rate: {constant: {}}\nwarmup: {linear: {warmup_steps: 1, warmup_learning_rate: -1}}",
       "linear.warmup_learning_rate"}};
  for (const auto& bad : cases)
    CHECK_REFUSED(build_learning_rate(parse_config(bad.first)), bad.second, "at least 0");
}

// The Model Garden's own files are not ours to ship: OPTX_GARDEN_CONFIGS names a folder of them.
TEST_CASE("real experiment files take a step and give their rates, or name what they lack") {
  const char* variable = std::getenv("OPTX_GARDEN_CONFIGS");
  if (!variable) {
    WARN("skipped: OPTX_GARDEN_CONFIGS is not set");
    return;
  }
  const std::filesystem::path folder = variable;
  const detail::ConfigNode expected = test::read_json(folder / "expected.json");
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".yaml") continue;
    CAPTURE(entry.path());
    const Config config = load_config(entry.path());
    const detail::ConfigNode* facts = expected.find(entry.path().filename().string());
    if (facts && facts->has("incomplete")) {
      const std::string& lacks = facts->find("incomplete")->text;
      std::vector<std::string> keys;
      if (lacks.find("whole block") != std::string::npos) keys.emplace_back("optimizer.type");
      for (const char* key :
           {"learning_rate.cosine.decay_steps", "learning_rate.cosine.initial_learning_rate"}) {
        if (lacks.find(key) != std::string::npos) keys.emplace_back(key);
      }
      if (!keys.empty()) {
        test::check_mentions(test::error_of([&] { (void)config.resolved(); }), keys);
        continue;
      }
    }
    const Schedule schedule = build_learning_rate(config.resolved());
    const GradientTransformation tx = build_optimizer(config);
    const Tree start = test::sample_tree(0);
    Tree params = cast(start, DType::f64);
    State state = tx.init(params);
    // A warm-up may begin at rate 0.
    for (int step = 1; step <= 2; ++step) tx.step(params, cast(test::sample_tree(step), DType::f64), state);
    const double moved = norm(add(params, start, -1));
    CHECK((std::isfinite(moved) && moved > 0));
    if (!facts || !facts->has("steps")) continue;
    const auto steps = test::numbers(facts->find("steps")),
               rates = test::numbers(facts->find("learning_rates"));
    const double peak = *std::max_element(rates.begin(), rates.end());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      CHECK(std::abs(schedule(static_cast<std::int64_t>(steps[i])) - rates[i]) <=
            1e-5 * rates[i] + 1e-6 * peak);
    }
  }
}
